//! A real ONNX model that is small enough to write here. It is one table, which gives the words of each group the same
//! vector.

use crate::support::*;

const MARKERS: [&str; 3] = ["[UNK]", "[CLS]", "[SEP]"];
const GROUPS: [[&str; 2]; 4] =
    [["car", "automobile"], ["mail", "letter"], ["boat", "ship"], ["banana", "fruit"]];

/// Writes the model to the folder `name` of the fixture. `Gather` is the only `operator` that works.
pub fn write(fixture: &Fixture, name: &str, operator: &str) {
    let words = MARKERS.iter().chain(GROUPS.as_flattened());
    let vocabulary: Value = words.enumerate().map(|(id, word)| (*word, id)).collect();
    let tokenizer = json!({
        "normalizer": {"type": "BertNormalizer", "lowercase": true, "strip_accents": null},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "vocab": vocabulary},
    });
    fixture.write(&format!("{name}/tokenizer.json"), tokenizer.to_string());
    fixture.write(&format!("{name}/model.onnx"), onnx(operator));
}

/// The field numbers are those of `onnx.proto`.
fn onnx(operator: &str) -> Vec<u8> {
    const FLOAT: usize = 1;
    const INT64: usize = 7;
    let mut rows = vec![[0.0_f32; GROUPS.len()]; MARKERS.len()];
    for (group, words) in GROUPS.iter().enumerate() {
        rows.extend(words.map(|_| std::array::from_fn(|column| f32::from(column == group))));
    }
    let data: Vec<u8> = rows.as_flattened().iter().flat_map(|value| value.to_le_bytes()).collect();
    let table =
        [number(1, rows.len()), number(1, GROUPS.len()), number(2, FLOAT), bytes(8, "table"), bytes(9, data)];
    let node = [bytes(1, "table"), bytes(1, "input_ids"), bytes(2, "vectors"), bytes(4, operator)];
    let value = |name, element| [bytes(1, name), bytes(2, bytes(1, number(1, element)))].concat();
    let graph = [
        bytes(1, node.concat()),
        bytes(5, table.concat()),
        bytes(11, value("input_ids", INT64)),
        bytes(12, value("vectors", FLOAT)),
    ];
    [number(1, 8), bytes(7, graph.concat()), bytes(8, number(2, 13))].concat()
}

fn number(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn bytes(field: usize, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [varint(field << 3 | 2), varint(content.len()), content.to_vec()].concat()
}

fn varint(value: usize) -> Vec<u8> {
    if value < 128 { vec![value as u8] } else { [vec![value as u8 | 128], varint(value >> 7)].concat() }
}
