subroutine product(m, n, k, a, b, c)
  integer, intent(in) :: m, n, k
  real(8), intent(in) :: a(m, k), b(k, n)
  real(8), intent(out) :: c(m, n)
  integer :: i, j, p
  do j = 1, n
    do i = 1, m
      c(i, j) = 0
    end do
    do p = 1, k
      do i = 1, m
        c(i, j) = c(i, j) + a(i, p) * b(p, j)
      end do
    end do
  end do
end subroutine

function energy(n, x) bind(c)
  use iso_c_binding
  integer(c_int), value :: n
  real(c_double), intent(in) :: x(n)
  real(c_double) :: energy
  integer :: i
  energy = 0
  do i = 1, n
    energy = energy + max(x(i), 2d0)**2 + sign(1d0, x(i)) * abs(x(i))**3
  end do
end function

subroutine ratios(n, z, w)
  integer, intent(in) :: n
  complex(8), intent(inout) :: z(n)
  complex(8), intent(in) :: w(n)
  integer :: i
  do i = 1, n
    z(i) = z(i) * z(i) / w(i)
  end do
end subroutine

subroutine whole(a, x, y)
  real(8), intent(in) :: a(4, 4), x(4)
  real(8), intent(inout) :: y(4)
  y = y + matmul(a, x) * sum(x)
end subroutine

subroutine wrapped(n, x, p, cut, floored)
  integer, intent(in) :: n
  real(8), intent(in) :: x(n), p
  real(4), intent(out) :: cut(n)
  real(8), intent(out) :: floored(n)
  integer :: i
  if (n < 0) stop 3
  if (p == 0) error stop "no period"
  do i = 1, n
    cut(i) = mod(real(x(i), 4), real(p, 4))
    floored(i) = modulo(x(i), p)
  end do
end subroutine
