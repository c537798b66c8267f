"""The derivations of Pham et al. (2015) and Zhu et al. (2012), transcribed and checked.

These are computations at stated sizes, not proofs for all n. Run `python -m proofs`.
"""
