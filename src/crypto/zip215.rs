//! The one signature rule: ZIP-215, with keys of small order refused.
//!
//! The equation is `8·(s·B − R − k·A) = 0`. Multiplying by the cofactor is what makes a signature's
//! verdict the same alone and in any batch; validators that disagreed on one would disagree on a
//! block.

use curve25519_dalek::{
    EdwardsPoint, Scalar,
    constants::ED25519_BASEPOINT_POINT,
    edwards::CompressedEdwardsY,
    traits::{IsIdentity, VartimeMultiscalarMul},
};
use foldhash::{HashMap, HashMapExt};
use sha2::{Digest, Sha512};

use super::{Hash, PublicKey, Signature, keys::key_point};

/// A failed batch is split into groups of this size, and a failed group into single signatures.
/// The worst batch so costs two batch passes and one check of each signature.
const GROUP: usize = 32;

/// Whether `key` signed `message`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SignatureCheck<'a> {
    pub key: &'a PublicKey,
    pub message: &'a [u8],
    pub signature: &'a Signature,
}

impl<'a> SignatureCheck<'a> {
    pub fn new(key: &'a PublicKey, digest: &'a Hash, signature: &'a Signature) -> Self {
        Self {
            key,
            message: &digest.0,
            signature,
        }
    }

    /// Checks this claim alone, remembering nothing.
    pub fn holds(&self) -> bool {
        let point = key_point(self.key);
        Equation::new(self, point.as_ref()).is_some_and(|equation| equation.holds())
    }
}

struct Equation<'a> {
    key: &'a PublicKey,
    a: &'a EdwardsPoint,
    r: EdwardsPoint,
    s: Scalar,
    k: Scalar,
}

impl<'a> Equation<'a> {
    fn new(claim: &SignatureCheck<'a>, a: Option<&'a EdwardsPoint>) -> Option<Self> {
        let [r, s] = claim.signature.0;
        let challenge = Sha512::new()
            .chain_update(r)
            .chain_update(claim.key.0)
            .chain_update(claim.message);
        Some(Self {
            key: claim.key,
            a: a?,
            s: Option::from(Scalar::from_canonical_bytes(s))?,
            r: CompressedEdwardsY(r).decompress()?,
            k: Scalar::from_bytes_mod_order_wide(&challenge.finalize().into()),
        })
    }

    fn holds(&self) -> bool {
        let r = EdwardsPoint::vartime_double_scalar_mul_basepoint(&self.k, &-self.a, &self.s);
        (r - self.r).mul_by_cofactor().is_identity()
    }
}

/// Checks a weighted sum of the equations. The 128-bit weights come from a hash of the whole batch,
/// so no signer can choose errors that cancel.
fn all_hold(equations: &[(usize, Equation)]) -> bool {
    let mut transcript = b"quorate/batch/1".to_vec();
    for (_, equation) in equations {
        // `k` is already a hash of R, the key and the message.
        transcript.extend(equation.k.as_bytes());
        transcript.extend(equation.s.as_bytes());
    }
    let Hash(seed) = Hash::of(&[&transcript]);

    let mut terms: Vec<(Scalar, &EdwardsPoint)> = Vec::with_capacity(2 * equations.len() + 1);
    let mut term_of_key = HashMap::with_capacity(equations.len());
    let mut base = Scalar::ZERO;
    for (index, equation) in equations {
        let weight = Hash::of(&[&seed, &index.to_le_bytes()]).0;
        let weight = Scalar::from(u128::from_le_bytes(weight.as_chunks().0[0]));
        base -= weight * equation.s;
        terms.push((weight, &equation.r));
        let term = *term_of_key.entry(equation.key).or_insert_with(|| {
            terms.push((Scalar::ZERO, equation.a));
            terms.len() - 1
        });
        terms[term].0 += weight * equation.k;
    }
    terms.push((base, &ED25519_BASEPOINT_POINT));
    let (scalars, points) = (terms.iter().map(|t| &t.0), terms.iter().map(|t| t.1));
    let sum = EdwardsPoint::vartime_multiscalar_mul(scalars, points);
    sum.mul_by_cofactor().is_identity()
}

/// Sets the verdict on each equation, splitting a batch that fails.
fn find_valid(equations: &[(usize, Equation)], verdicts: &mut [bool]) {
    match equations {
        [] => {}
        [(index, equation)] => verdicts[*index] = equation.holds(),
        _ if all_hold(equations) => equations.iter().for_each(|(i, _)| verdicts[*i] = true),
        _ => {
            let size = if equations.len() > GROUP { GROUP } else { 1 };
            equations
                .chunks(size)
                .for_each(|part| find_valid(part, verdicts));
        }
    }
}

/// A claim with its key's [`key_point`].
pub(super) type Claim<'a> = (SignatureCheck<'a>, Option<EdwardsPoint>);

/// Of those claims that are well formed, each with its place.
fn equations<'a>(claims: &'a [Claim]) -> Vec<(usize, Equation<'a>)> {
    let mut equations = Vec::with_capacity(claims.len());
    for (index, (claim, point)) in claims.iter().enumerate() {
        equations.extend(Equation::new(claim, point.as_ref()).map(|equation| (index, equation)));
    }
    equations
}

/// The verdict on each claim.
pub(super) fn check_batch(claims: &[Claim]) -> Vec<bool> {
    let mut verdicts = vec![false; claims.len()];
    find_valid(&equations(claims), &mut verdicts);
    verdicts
}

/// One verdict for them all: false for each if any is bad.
pub(super) fn check_whole_batch(claims: &[Claim]) -> Vec<bool> {
    let is_valid = match &equations(claims)[..] {
        some if some.len() < claims.len() => false,
        [(_, only)] => only.holds(),
        all => all_hold(all),
    };
    vec![is_valid; claims.len()]
}
