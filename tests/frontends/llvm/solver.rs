#[no_mangle]
pub extern "C" fn dot(n: usize, x: *const f64, y: *const f64) -> f64 {
    let (x, y) = unsafe { (std::slice::from_raw_parts(x, n), std::slice::from_raw_parts(y, n)) };
    x.iter().zip(y).fold(0.0, |s, (a, b)| a.mul_add(*b, s))
}

#[no_mangle]
pub fn axpy(a: f32, x: &[f32], y: &mut [f32]) {
    for i in 0..x.len() {
        y[i] += a * x[i];
    }
}

#[no_mangle]
pub fn product(a: &[[f64; 4]; 4], b: &[[f64; 4]; 4]) -> [[f64; 4]; 4] {
    let mut c = [[0.0; 4]; 4];
    for i in 0..4 {
        for j in 0..4 {
            c[i][j] = (0..4).map(|k| a[i][k] * b[k][j]).sum();
        }
    }
    c
}

#[no_mangle]
pub fn range(x: &[f64]) -> (f64, i32) {
    let low = x.iter().copied().fold(f64::INFINITY, f64::min);
    (low, x.windows(2).map(|w| (w[1] - w[0]).abs() as i32).max().unwrap_or(0))
}
