"""Overloads of `scipy.sparse.linalg`. `operators` makes a function of any kind of matrix."""

from defgrad.scipy.sparse_linalg import direct, eigenvalues, exponential, krylov, operators
