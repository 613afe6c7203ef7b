//! Rust's operators. Each panics where its method would return an error.

use std::ops;

use crate::{Array, Operand, Result};

#[track_caller]
fn or_panic(result: Result<Array>) -> Array {
    match result {
        Ok(array) => array,
        Err(error) => panic!("{error}"),
    }
}

/// A plain number on the left, in the dtype that it takes beside `right`.
#[track_caller]
fn beside(number: impl Into<Operand>, right: &Array) -> Array {
    let number = number.into();
    or_panic(number.spread("array", right.shape(), number.promote(&right.into())))
}

macro_rules! binary_operator {
    ($Trait:ident $function:ident => $method:ident) => {
        binary_operator!($Trait $function => $method for Array);
        binary_operator!($Trait $function => $method for &Array);
    };
    ($Trait:ident $function:ident => $method:ident for $Array:ty) => {
        impl<T: Into<Operand>> ops::$Trait<T> for $Array {
            type Output = Array;

            #[track_caller]
            fn $function(self, other: T) -> Array {
                or_panic(Array::$method(&self, other))
            }
        }
        // One integer type and one float type, so that a literal needs no suffix.
        binary_operator!($Trait $function => $method for i32, $Array);
        binary_operator!($Trait $function => $method for f64, $Array);
    };
    ($Trait:ident $function:ident => $method:ident for $Number:ty, $Array:ty) => {
        impl ops::$Trait<$Array> for $Number {
            type Output = Array;

            #[track_caller]
            fn $function(self, other: $Array) -> Array {
                or_panic(Array::$method(&beside(self, &other), other))
            }
        }
    };
}

binary_operator!(Add add => add);
binary_operator!(Sub sub => sub);
binary_operator!(Mul mul => mul);
binary_operator!(Div div => div);
binary_operator!(Rem rem => remainder);
binary_operator!(BitAnd bitand => bitwise_and);
binary_operator!(BitOr bitor => bitwise_or);
binary_operator!(BitXor bitxor => bitwise_xor);
binary_operator!(Shl shl => left_shift);
binary_operator!(Shr shr => right_shift);

macro_rules! unary_operator {
    ($Trait:ident $function:ident => $method:ident for $($Array:ty),*) => {$(
        impl ops::$Trait for $Array {
            type Output = Array;

            #[track_caller]
            fn $function(self) -> Array {
                or_panic(Array::$method(&self))
            }
        }
    )*};
}

unary_operator!(Neg neg => negative for Array, &Array);
unary_operator!(Not not => bitwise_invert for Array, &Array);
