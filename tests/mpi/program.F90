! An ordinary Fortran MPI program, which knows nothing of qreduce. BINDING picks mpif.h (77), the
! mpi module (90) or mpi_f08 (8). It runs the check that its argument names.
#if BINDING == 8
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif

program checks
#if BINDING == 8
  use mpi_f08
#elif BINDING == 90
  use mpi
#endif
  use iso_c_binding, only: c_ptr, c_f_pointer
  use iso_fortran_env, only: int64, real32, real64
  implicit none
#if BINDING == 77
  include 'mpif.h'
#endif
  integer, parameter :: n = 3000
  integer :: rank, world, error, provided, i
  character(len=32) :: check

  call get_command_argument(1, check)
  if (check == 'types') then
    call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, error)
    call expect(provided >= MPI_THREAD_FUNNELED, 'the thread level')
  else
    call MPI_Init(error)
  end if
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, world, error)
  select case (check)
  case ('types')
    call types()
  case ('with-c')
    call with_c()
  case ('others')
    call others()
  case ('rooted')
    call rooted()
  case ('mismatch')
    call mismatch()
  case default
    error stop 'no such check'
  end select
#if BINDING == 8
  call MPI_Finalize()
#else
  call MPI_Finalize(error)
#endif

contains

  subroutine expect(holds, what)
    logical, intent(in) :: holds
    character(len=*), intent(in) :: what
    if (holds .and. error == MPI_SUCCESS) return
    write (0, *) 'wrong: ', what
    call MPI_Abort(MPI_COMM_WORLD, 1, error)
  end subroutine

  ! The sum of rank + 1 over all ranks.
  integer function total()
    total = world * (world + 1) / 2
  end function

  subroutine types()
    real(real32) :: singles(n), single_sums(n)
    real(real64) :: doubles(n)
    complex(real64) :: complexes(n)
    integer :: integers(n)
    integer(int64) :: longs(n)
    HANDLE(MPI_Datatype) :: double_types(2), complex_types(2)
    integer :: form

    singles = [(i * (rank + 1), i = 1, n)]
    call MPI_Allreduce(singles, single_sums, n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, error)
    call expect(all(single_sums == [(i * total(), i = 1, n)]), 'MPI_REAL')
    double_types = [MPI_DOUBLE_PRECISION, MPI_REAL8]
    complex_types = [MPI_DOUBLE_COMPLEX, MPI_COMPLEX16]
    do form = 1, 2
      doubles = [(i + rank, i = 1, n)]
      call MPI_Allreduce(MPI_IN_PLACE, doubles, n, double_types(form), MPI_MAX, MPI_COMM_WORLD, error)
      call expect(all(doubles == [(i + world - 1, i = 1, n)]), 'doubles')
      complexes = [(cmplx(i, rank + 1, real64), i = 1, n)]
      call MPI_Allreduce(MPI_IN_PLACE, complexes, n, complex_types(form), MPI_SUM, MPI_COMM_WORLD, error)
      call expect(all(complexes == [(cmplx(i * world, total(), real64), i = 1, n)]), 'complexes')
    end do
    integers = [(i - rank, i = 1, n)]
    call MPI_Allreduce(MPI_IN_PLACE, integers, n, MPI_INTEGER, MPI_MIN, MPI_COMM_WORLD, error)
    call expect(all(integers == [(i - world + 1, i = 1, n)]), 'MPI_INTEGER')
    longs = (rank + 1) * 2_int64**40
    call MPI_Allreduce(MPI_IN_PLACE, longs, n, MPI_INTEGER8, MPI_SUM, MPI_COMM_WORLD, error)
    call expect(all(longs == total() * 2_int64**40), 'MPI_INTEGER8')
  end subroutine

  ! The same calls as program.cc's with-fortran.
  subroutine with_c()
    real(real64) :: own(n), shares(n, world)

    own = rank + 1
    call MPI_Allreduce(MPI_IN_PLACE, own, n, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, error)
    call expect(all(own == total()), 'all-reduce')
    shares = 0
    shares(:, rank + 1) = rank + 1
    call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, shares, n, MPI_DOUBLE, MPI_COMM_WORLD, error)
    call MPI_Reduce_scatter_block(shares, own, n, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, error)
    call expect(all(own == (rank + 1) * world), 'all-gather and reduce-scatter')
    call MPI_Bcast(own, n, MPI_DOUBLE, 1, MPI_COMM_WORLD, error)
    call expect(all(own == 2 * world), 'broadcast')
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end subroutine

  ! Calls with each kind of argument.
  subroutine others()
    integer :: ones(world), offsets(world), sent(world), received(world)
    integer, asynchronous :: value
    integer, volatile :: far
    logical :: flag
    integer(MPI_ADDRESS_KIND) :: address(1)
    HANDLE(MPI_Datatype) :: each_type(world), absolute
    HANDLE(MPI_Request) :: request

    ones = 1
    offsets = [(world - i, i = 1, world)]
    received(offsets(1) + 1) = 0
    if (rank == 0) then
      call MPI_Gatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, received, ones, offsets, MPI_INTEGER, 0, &
                       MPI_COMM_WORLD, error)
      call expect(all(received == offsets), 'gather')
    else
      call MPI_Gatherv(rank, 1, MPI_INTEGER, received, ones, offsets, MPI_DATATYPE_NULL, 0, &
                       MPI_COMM_WORLD, error)
    end if

    sent = [(10 * rank + i, i = 0, world - 1)]
    offsets = [(4 * i, i = 0, world - 1)]
    each_type = MPI_INTEGER
    call MPI_Alltoallw(sent, ones, offsets, each_type, received, ones, offsets, each_type, &
                       MPI_COMM_WORLD, error)
    call expect(all(received == [(10 * i + rank, i = 0, world - 1)]), 'all-to-all')

    value = rank + 1
    call MPI_Iallreduce(MPI_IN_PLACE, value, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    call expect(value == total(), 'a non-blocking all-reduce')
    call MPI_Ibarrier(MPI_COMM_WORLD, request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)

    flag = rank == 1
    call MPI_Allreduce(MPI_IN_PLACE, flag, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD, error)
    call expect(flag, 'a logical or')

    far = rank + 7
    call MPI_Get_address(far, address(1), error)
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, error)
    call MPI_Type_commit(absolute, error)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD, error)
    call expect(far == 7, 'MPI_BOTTOM')
    call MPI_Type_free(absolute, error)
  end subroutine

  subroutine rooted()
    real(real64), pointer :: shares(:, :)
    real(real64) :: own(n), best(2), pair(2)
    integer :: counts(world)
    type(c_ptr) :: memory
    HANDLE(MPI_Comm) :: comm

    call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
    call MPI_Alloc_mem(int(8 * n * world, MPI_ADDRESS_KIND), MPI_INFO_NULL, memory, error)
    call c_f_pointer(memory, shares, [n, world])
    shares = spread([(i, i = 1, world)], 1, n)
    call MPI_Scatter(shares, n, MPI_REAL8, own, n, MPI_REAL8, 1, comm, error)
    call expect(all(own == rank + 1), 'scatter')
    shares = rank
    call MPI_Alltoall(MPI_IN_PLACE, 0, MPI_REAL8, shares, n, MPI_REAL8, comm, error)
    call expect(all(shares(n, :) == [(i - 1, i = 1, world)]), 'all-to-all')
    call MPI_Gather(own, n, MPI_REAL8, shares, n, MPI_REAL8, 0, comm, error)
    call expect(rank /= 0 .or. all(shares(n, :) == [(i, i = 1, world)]), 'gather')
    shares = rank + 1
    counts = [(i, i = 1, world)]
    call MPI_Reduce_scatter(shares, own, counts, MPI_REAL8, MPI_SUM, comm, error)
    call expect(all(own(:rank + 1) == total()), 'reduce-scatter')
    pair = [abs(rank - 1), rank]
    call MPI_Reduce(pair, best, 1, MPI_2DOUBLE_PRECISION, MPI_MINLOC, 2, comm, error)
    call expect(rank /= 2 .or. all(best == [0, 1]), 'MPI_MINLOC')
    call MPI_Barrier(comm, error)
    call MPI_Free_mem(shares, error)
    call expect(.true., 'MPI_Free_mem')
    call MPI_Comm_free(comm, error)
    call expect(comm == MPI_COMM_NULL, 'MPI_Comm_free')
  end subroutine

  subroutine mismatch()
    real(real32) :: values(n)
    character(len=MPI_MAX_ERROR_STRING) :: text
    integer :: code, length

    values = 0
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, error)
    call MPI_Allreduce(MPI_IN_PLACE, values, n - rank, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, code)
    call MPI_Error_string(code, text, length, error)
    call expect(code /= MPI_SUCCESS .and. index(text, '2999') > 0, text)
  end subroutine

end program
