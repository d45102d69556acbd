! Reads a plate's size and sources, lets the heat spread, and solves for a steady rod.
module plate
  implicit none
  type :: source
    integer :: i, j
    real(8) :: power
    character(8) :: label
  end type
  real(8), allocatable :: u(:, :)
  type(source), allocatable :: sources(:)
  real(8) :: rate = 0.2d0
  integer :: sweeps = 0
contains
  subroutine sweep(n)
    integer, intent(in) :: n
    real(8) :: next(n, n)
    integer :: k
    next = u
    next(2:n-1, 2:n-1) = u(2:n-1, 2:n-1) + rate * (u(1:n-2, 2:n-1) + u(3:n, 2:n-1) &
      + u(2:n-1, 1:n-2) + u(2:n-1, 3:n) - 4 * u(2:n-1, 2:n-1))
    do k = 1, size(sources)
      next(sources(k)%i, sources(k)%j) = next(sources(k)%i, sources(k)%j) + sources(k)%power
    end do
    u = next
    sweeps = sweeps + 1
  end subroutine

  function bump(x)
    real(8), intent(in) :: x
    real(8) :: bump
    bump = exp(-x**2) * cos(3 * x) + x**sweeps
  end function

  function integral(f, n) result(total)
    procedure(bump) :: f
    integer, intent(in) :: n
    real(8) :: total
    integer :: k
    total = sum([(f((k - 0.5d0) / n), k = 1, n)]) / n
  end function

  recursive function ways(n) result(count)
    integer, intent(in) :: n
    integer(8) :: count
    count = 1
    if (n > 1) count = ways(n - 1) + ways(n - 2)
  end function
end module

subroutine rod(n, b)
  implicit none
  integer :: n, k, calls
  real(8) :: b(n), d(n), ends(2)
  common /edges/ ends
  save calls
  data calls /0/
  calls = calls + 1
  d = 2 + calls
  b(1) = b(1) + ends(1)
  b(n) = b(n) + ends(2)
  do k = 2, n
    d(k) = d(k) - 1 / d(k - 1)
    b(k) = b(k) + b(k - 1) / d(k - 1)
  end do
  b(n) = b(n) / d(n)
  do k = n - 1, 1, -1
    b(k) = (b(k) + b(k + 1)) / d(k)
  end do
end subroutine

program heat
  use plate
  implicit none
  integer :: n, m, k
  real(8) :: ends(2)
  real(8), allocatable :: row(:)
  complex(8) :: z
  character(40) :: text
  common /edges/ ends
  read (*, *) n, m, ends
  allocate (u(n, n), sources(m))
  read (*, *) sources
  u = 0
  do k = 1, 30
    call sweep(n)
  end do
  row = u(:, n / 2)
  call rod(n, row)
  call rod(n, row)
  print '(4es24.16)', row
  print *, maxval(u), maxloc(u), norm2(u), count(u > 1), sum(matmul(u, transpose(u)))
  print *, integral(bump, 100), integral(scaled, 10), ways(n), sweeps
  z = cmplx(row(1), row(2), 8)
  print *, sqrt(z) / (z + 1), abs(z), z**3
  write (text, '(a, "-", i0)') trim(sources(m)%label), m
  select case (text(1:4))
  case ('lamp')
    print *, 'last: ' // trim(text)
  case default
    print *, 'unknown'
  end select
  if (rate < 1) stop 4
contains
  function scaled(x)
    real(8), intent(in) :: x
    real(8) :: scaled
    scaled = x * row(m)
  end function
end program
