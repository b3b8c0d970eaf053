! Fortran names requests and messages by integers, which Open MPI must be able to give the PML's.
program ring
    use mpi
    implicit none
    integer, parameter :: n = 5000
    integer :: rank, ranks, left, right, message, round, i, error
    integer :: requests(2), status(MPI_STATUS_SIZE)
    double precision, asynchronous :: out(n), in(n)

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    left = mod(rank + ranks - 1, ranks)
    right = mod(rank + 1, ranks)
    out = [(dble(rank * n + i), i = 1, n)]

    do round = 1, n, n / 10
        in = 0
        call MPI_Isend(out, round, MPI_DOUBLE_PRECISION, right, round, MPI_COMM_WORLD, requests(1), error)
        call MPI_Mprobe(MPI_ANY_SOURCE, round, MPI_COMM_WORLD, message, status, error)
        call MPI_Imrecv(in, n, MPI_DOUBLE_PRECISION, message, requests(2), error)
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
        if (status(MPI_SOURCE) /= left .or. any(nint(in(:round)) /= [(left * n + i, i = 1, round)])) then
            error stop 'wrong data'
        end if
    end do

    call MPI_Finalize(error)
    print '(a)', 'the ring is right'
end program
