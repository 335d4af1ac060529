//! Turns a text into a vector with a sentence embedding model. Only the helper process uses this.

use std::error::Error;
use std::sync::Arc;

use rten::{ModelOptions, NodeId, RunOptions, ThreadPool, Value, op_registry};
use rten_text::tokenizer::EncodeOptions;
use rten_text::{TokenId, Tokenizer};

use super::model::Model;

/// The rest of a longer text is not read. Models of this kind are trained on texts of up to this length.
const MAX_TOKENS: usize = 128;
/// A vocabulary has nearly every string that is shorter than this.
const MIN_WORD_LENGTH: usize = 3;

pub type Failure = Box<dyn Error>;

/// Splits texts into the model's tokens. Each thread needs its own.
pub struct TextReader {
    tokenizer: Tokenizer,
    unknown_token: Option<TokenId>,
}

impl TextReader {
    pub fn new(tokenizer_json: &str) -> Result<Self, Failure> {
        let tokenizer = Tokenizer::from_json(tokenizer_json)?;
        Ok(Self { unknown_token: tokenizer.get_token_id("[UNK]").ok(), tokenizer })
    }

    /// Returns the text's tokens, without the words that the model cannot spell. Those all share one token, which
    /// would make any two texts in a foreign script look alike.
    pub fn read(&self, text: &str) -> Result<Vec<i32>, Failure> {
        let options = EncodeOptions { max_chunk_len: Some(MAX_TOKENS), overlap: 0 };
        let tokens = self.tokenizer.encode(text, Some(options))?.into_token_ids();
        Ok(tokens.into_iter().filter(|&id| Some(id) != self.unknown_token).map(u32::cast_signed).collect())
    }

    /// Returns whether the model's vocabulary has any of the text's words. It can spell others from fragments, but
    /// then finds random letters as similar to some tool as a real query is.
    pub fn knows_a_word_of(&self, text: &str) -> bool {
        let mut words =
            text.split(|c: char| !c.is_alphabetic()).filter(|word| word.chars().count() >= MIN_WORD_LENGTH);
        words.any(|word| self.tokenizer.get_token_id(&word.to_lowercase()).is_ok())
    }
}

/// Runs the model on a thread of its own.
pub struct Encoder {
    network: Arc<rten::Model>,
    output: NodeId,
    thread: Arc<ThreadPool>,
}

impl Encoder {
    pub fn load(model: &Model) -> Result<Self, Failure> {
        // These are the operators of BERT as the usual exporters write it. Others would only enlarge the binary.
        #[rustfmt::skip]
        let operators = op_registry!(
            Add, And, Cast, Concat, ConstantOfShape, DequantizeLinear, Div, DynamicQuantizeLinear, Equal, Erf,
            Expand, Gather, Gelu, Identity, LayerNormalization, MatMul, MatMulInteger, Mul, Pow, Range, ReduceMean,
            Reshape, Shape, Slice, Softmax, Sqrt, Squeeze, Sub, Transpose, Unsqueeze, Where
        );
        let onnx = model.onnx.read_verified()?;
        let network = ModelOptions::with_ops(operators).prepack_weights(true).load(onnx)?;
        let output = *network.output_ids().first().ok_or("the model has no output")?;
        Ok(Self { network: Arc::new(network), output, thread: Arc::new(ThreadPool::with_num_threads(1)) })
    }

    /// Returns an encoder that shares this one's weights, but does not wait for its work.
    pub fn with_own_thread(&self) -> Self {
        let thread = Arc::new(ThreadPool::with_num_threads(1));
        Self { network: self.network.clone(), output: self.output, thread }
    }

    /// Returns the mean of the tokens' vectors, scaled to a length of 1. Texts are never batched, because a
    /// quantized model would then give a text a vector that depends on the others in its batch.
    pub fn encode(&self, tokens: &[i32]) -> Result<Vec<f32>, Failure> {
        let count = tokens.len();
        let mut inputs = Vec::new();
        for (name, values) in [
            ("input_ids", tokens.to_vec()),
            ("attention_mask", vec![1; count]),
            ("token_type_ids", vec![0; count]),
        ] {
            if let Some(input) = self.network.find_node(name) {
                inputs.push((input, Value::from_shape([1, count], values)?.into()));
            }
        }
        let options = RunOptions::default().with_thread_pool(Some(self.thread.clone()));
        let [output] = self.network.run_n(inputs, [self.output], Some(options))?;
        let ([_, _, dimensions], values) = output.into_shape_vec::<f32, 3>()?;

        let mut vector = vec![0.0; dimensions];
        for token in values.chunks_exact(dimensions.max(1)) {
            vector.iter_mut().zip(token).for_each(|(sum, value)| *sum += value);
        }
        let length = dot_product(&vector, &vector).sqrt().max(f32::MIN_POSITIVE);
        if !length.is_finite() || vector.iter().any(|value| value.is_nan()) {
            return Err("the model's output is not finite".into());
        }
        vector.iter_mut().for_each(|value| *value /= length);
        Ok(vector)
    }
}

/// For two vectors from [`Encoder::encode`], this is their cosine similarity.
pub fn dot_product(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
