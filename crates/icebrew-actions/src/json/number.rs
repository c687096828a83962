//! Decimal numbers, read exactly.

/// `digits` times ten to the `exponent`, with no trailing zeros in `digits`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Number {
    digits: i128,
    exponent: i64,
}

impl Number {
    /// `None` if it is no number, or has over 38 significant digits.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let (mut digits, mut zeros) = (0_i128, 0);
        for digit in whole.chars().chain(fraction.chars()) {
            match digit.to_digit(10)? {
                0 => zeros += u32::from(digits != 0),
                digit => {
                    digits = digits.checked_mul(10_i128.checked_pow(zeros + 1)?)?.checked_add(digit.into())?;
                    zeros = 0;
                }
            }
        }
        let exponent = i64::from(exponent.parse::<i32>().ok()?) + i64::from(zeros) - fraction.len() as i64;
        Some(Self {
            digits: if mantissa.starts_with('-') { -digits } else { digits },
            exponent: if digits == 0 { 0 } else { exponent },
        })
    }

    /// The number times ten to the `scale`, if that is whole.
    pub(crate) fn scaled(self, scale: i8) -> Option<i128> {
        self.digits.checked_mul(10_i128.checked_pow((self.exponent + i64::from(scale)).try_into().ok()?)?)
    }

    /// The number times ten to the `scale`, rounded down.
    pub(crate) fn scaled_down(self, scale: i8) -> Option<i128> {
        match u32::try_from(-(self.exponent + i64::from(scale))) {
            Ok(places) => Some(self.digits.div_euclid(10_i128.checked_pow(places).unwrap_or(i128::MAX))),
            Err(_) => self.scaled(scale),
        }
    }
}

#[inline]
pub(super) fn long(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| Number::parse(text)?.scaled(0)?.try_into().ok())
}

/// The nearest double. A whole number that it would change, such as a long id, has none.
#[inline]
pub(super) fn double(text: &str) -> Option<f64> {
    const EXACT_INTEGERS: f64 = (1_u64 << 53) as f64;
    let double = text.parse::<f64>().ok().filter(|double| double.is_finite())?;
    let changed = if double == 0.0 {
        text.split(['e', 'E']).next()?.contains(|digit| matches!(digit, '1'..='9'))
    } else {
        double.abs() >= EXACT_INTEGERS
            && text.parse::<i128>().is_ok_and(|whole| whole != double as i128 && double.to_string() != text)
    };
    (!changed).then_some(double)
}
