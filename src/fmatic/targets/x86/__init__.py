"""x86-64 with AVX2 and FMA, or with AVX-512."""
