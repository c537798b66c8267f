"""What must hold of a bag model, in the words of a failure."""

from mimljax.testing.cases import Claim

VALUE = Claim(
    "The value differs from the sum of log_joint over every hidden assignment.",
    "bag_model",
    "enumeration",
    "One of the two has a slip. A bag this small can be worked out by hand.",
)
IMPOSSIBLE = Claim(
    "An impossible bag must give -inf and a zero gradient.",
    "bag_model",
    "expected",
    "No hidden assignment gives these labels. Keep log(0) out of the arithmetic: "
    "jnp.where(possible, jnp.log(jnp.where(possible, p, 1)), -jnp.inf).",
)
NORMALISED = Claim(
    "The probabilities of all the label vectors do not sum to one.",
    "sum",
    "expected",
    "bag_model agrees with log_joint, so both miss a case or count one twice. For an objective "
    "that is not a probability, pass normalised=False.",
)
THEOREM_1 = Claim(
    "The gradient differs from the expected complete-data gradient (Theorem 1).",
    "jax.grad of bag_model",
    "posterior mean for log_joint",
    "The value is right. Look for a stop_gradient or a custom derivative rule. NaN comes from "
    "log(0) or logaddexp(-inf, -inf), even in a branch that jnp.where discards.",
)
ORDER = Claim(
    "The order of the instances changes the result.",
    "in this order",
    "in another order",
    "A bag is a set, so neither bag_model nor log_joint may depend on an instance's position.",
)
PADDING = Claim(
    "Padding changes the result.",
    "with padding",
    "without",
    "Rows where mask is false must count for nothing, wherever they are and even if they hold "
    "NaN. Start with logits = jnp.where(mask[..., None], logits, 0), and mask every sum too.",
)
JIT = Claim(
    "The result differs under jit.",
    "under jit",
    "called directly",
    "Look for Python state or NumPy randomness, which jit reads only once; and for 0 times "
    "infinity, which the compiler may simplify. Use jnp.where in place of a product with a flag.",
)
GRAD = Claim(
    "The value differs under jax.grad.",
    "alone",
    "beside its gradient",
    "A custom derivative rule must return the same value as its function.",
)
VMAP = Claim(
    "The result differs under vmap.",
    "under vmap",
    "on its own",
    "Look for a custom batching rule.",
)
BATCH = Claim(
    "The result differs in a batch, which is how mimljax.fit calls a bag model.",
    "in a batch",
    "on its own",
    "Count axes from the end, as in logits[..., 0] and sum(-1), so that bags do not mix.",
)
