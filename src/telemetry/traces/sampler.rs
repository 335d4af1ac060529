//! Decides which traces are recorded.

/// One of the samplers that `OTEL_TRACES_SAMPLER` can name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    /// Whether a caller that names a parent also makes the decision.
    pub follows_parent: bool,
    /// The share of the other traces that is recorded, from 0 to 1.
    pub ratio: f64,
}

/// W3C Trace Context promises only that the last seven bytes of a trace's id are random.
const RANDOM_BITS: u32 = 56;

impl Sampler {
    pub const PARENT_BASED_ALWAYS_ON: Self = Self { follows_parent: true, ratio: 1.0 };

    /// The decision depends only on the arguments, so all requests of one trace get the same.
    pub fn samples(self, trace_id: u128, is_parent_sampled: Option<bool>) -> bool {
        match is_parent_sampled {
            Some(is_sampled) if self.follows_parent => is_sampled,
            _ => {
                let range = 1_u128 << RANDOM_BITS;
                trace_id % range >= ((1.0 - self.ratio) * range as f64) as u128
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_decides_unless_the_parent_does() {
        let spread_ids = (0..256_u128).map(|step| step << (RANDOM_BITS - 8)).chain([u128::MAX]);
        let sampled = |follows_parent, ratio, parent| {
            spread_ids.clone().filter(|id| Sampler { follows_parent, ratio }.samples(*id, parent)).count()
        };
        assert_eq!([0.0, 0.25, 1.0].map(|ratio| sampled(true, ratio, None)), [0, 65, 257]);
        assert_eq!(sampled(true, 0.0, Some(true)), 257);
        assert_eq!(sampled(true, 1.0, Some(false)), 0);
        assert_eq!(sampled(false, 1.0, Some(false)), 257);
    }
}
