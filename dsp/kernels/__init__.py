"""Building blocks of compiled loops: JIT options, fast math, top-k selection and Hermitian algebra."""
