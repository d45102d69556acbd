// Ten kernels in WebAssembly SIMD. Each takes a count, two inputs and an output.
#include <stdint.h>
#include <wasm_simd128.h>

#define KERNEL(name, In, Out) \
    __attribute__((export_name(#name))) void name(int n, const In *x, const In *y, Out *out)
#define load wasm_v128_load
#define store wasm_v128_store
#define splat32 wasm_v128_load32_splat
#define splat64 wasm_v128_load64_splat
#define madd32 wasm_f32x4_relaxed_madd
#define madd64 wasm_f64x2_relaxed_madd

KERNEL(axpy, float, float) {
    v128_t a = wasm_f32x4_splat(1.5f);
    for (int i = 0; i < n; i += 4) store(out + i, madd32(a, load(x + i), load(y + i)));
}

KERNEL(dot, double, double) {
    v128_t sums[4] = {0};
    for (int i = 0; i < n; i += 8)
        for (int k = 0; k < 4; k++)
            sums[k] = madd64(load(x + i + 2 * k), load(y + i + 2 * k), sums[k]);
    for (int k = 0; k < 4; k++) store(out + 2 * k, sums[k]);
}

// A stack of n products.
KERNEL(matmul4x4, float, float) {
    for (int item = 0; item < n; item++, x += 16, y += 16, out += 16) {
        v128_t rows[4];
        for (int k = 0; k < 4; k++) rows[k] = load(y + 4 * k);
        for (int i = 0; i < 4; i++) {
            v128_t sum = wasm_f32x4_mul(splat32(x + 4 * i), rows[0]);
            for (int k = 1; k < 4; k++) sum = madd32(splat32(x + 4 * i + k), rows[k], sum);
            store(out + 4 * i, sum);
        }
    }
}

// One n×n product, in register tiles of 4×4.
KERNEL(gemm, double, double) {
    for (int i = 0; i < n; i += 4)
        for (int j = 0; j < n; j += 4) {
            v128_t tile[4][2] = {0};
            for (int k = 0; k < n; k++)
                for (int r = 0; r < 4; r++)
                    for (int c = 0; c < 2; c++)
                        tile[r][c] = madd64(splat64(x + (i + r) * n + k),
                                            load(y + k * n + j + 2 * c), tile[r][c]);
            for (int r = 0; r < 4; r++)
                for (int c = 0; c < 2; c++) store(out + (i + r) * n + j + 2 * c, tile[r][c]);
        }
}

// Sixteen taps.
KERNEL(fir, float, float) {
    for (int i = 0; i < n; i += 8) {
        v128_t low = {0}, high = {0};
        for (int k = 0; k < 16; k++) {
            low = madd32(splat32(y + k), load(x + i + k), low);
            high = madd32(splat32(y + k), load(x + i + k + 4), high);
        }
        store(out + i, low);
        store(out + i + 4, high);
    }
}

// Five points, on an n×n grid.
KERNEL(stencil, float, float) {
    for (int i = 1; i < n - 1; i++)
        for (int j = 1; j + 4 < n; j += 4) {
            const float *p = x + i * n + j;
            v128_t around = wasm_f32x4_add(wasm_f32x4_add(load(p - 1), load(p + 1)),
                                           wasm_f32x4_add(load(p - n), load(p + n)));
            store(out + i * n + j, madd32(wasm_f32x4_splat(-4), load(p), around));
        }
}

KERNEL(complex_product, float, float) {
    v128_t signs = wasm_f32x4_make(-1, 1, -1, 1);
    for (int i = 0; i < n; i += 4) {
        v128_t a = load(x + i), b = load(y + i);
        v128_t real = wasm_i32x4_shuffle(a, a, 0, 0, 2, 2);
        v128_t imaginary = wasm_f32x4_mul(wasm_i32x4_shuffle(a, a, 1, 1, 3, 3), signs);
        v128_t swapped = wasm_i32x4_shuffle(b, b, 1, 0, 3, 2);
        store(out + i, madd32(real, b, wasm_f32x4_mul(imaginary, swapped)));
    }
}

// A power of two from the exponent's bits, times a polynomial.
KERNEL(exponential, float, float) {
    for (int i = 0; i < n; i += 4) {
        v128_t t = wasm_f32x4_mul(load(x + i), wasm_f32x4_splat(1.442695f));
        t = wasm_f32x4_pmin(wasm_f32x4_pmax(t, wasm_f32x4_splat(-126)), wasm_f32x4_splat(126));
        v128_t whole = wasm_f32x4_nearest(t), part = wasm_f32x4_sub(t, whole);
        static const float terms[] = {0.0096181f, 0.0555041f, 0.2402265f, 0.6931472f, 1};
        v128_t sum = wasm_f32x4_splat(0.0013334f);
        for (int k = 0; k < 5; k++) sum = madd32(sum, part, wasm_f32x4_splat(terms[k]));
        store(out + i, wasm_i32x4_add(sum, wasm_i32x4_shl(wasm_i32x4_trunc_sat_f32x4(whole), 23)));
    }
}

// The potential at each of n points in a plane.
KERNEL(potential, float, float) {
    for (int i = 0; i < n; i += 4) {
        v128_t px = load(x + i), py = load(y + i), sum = {0};
        for (int j = 0; j < n; j++) {
            v128_t dx = wasm_f32x4_sub(px, splat32(x + j)), dy = wasm_f32x4_sub(py, splat32(y + j));
            v128_t square = madd32(dx, dx, madd32(dy, dy, wasm_f32x4_splat(0.01f)));
            sum = wasm_f32x4_add(sum, wasm_f32x4_div(wasm_f32x4_splat(1), wasm_f32x4_sqrt(square)));
        }
        store(out + i, sum);
    }
}

// Lookups whose bounds no test ahead of the loop can settle.
KERNEL(interpolate, float, float) {
    for (int i = 0; i < n; i += 4) {
        v128_t place = wasm_f32x4_mul(wasm_f32x4_abs(load(x + i)), wasm_f32x4_splat(255));
        v128_t cell = wasm_i32x4_trunc_sat_f32x4(place);
        v128_t a = wasm_v128_load64_zero(y + wasm_i32x4_extract_lane(cell, 0));
        v128_t b = wasm_v128_load64_zero(y + wasm_i32x4_extract_lane(cell, 2));
        a = wasm_v128_load64_lane(y + wasm_i32x4_extract_lane(cell, 1), a, 1);
        b = wasm_v128_load64_lane(y + wasm_i32x4_extract_lane(cell, 3), b, 1);
        v128_t left = wasm_i32x4_shuffle(a, b, 0, 2, 4, 6);
        v128_t rise = wasm_f32x4_sub(wasm_i32x4_shuffle(a, b, 1, 3, 5, 7), left);
        store(out + i, madd32(wasm_f32x4_sub(place, wasm_f32x4_floor(place)), rise, left));
    }
}
