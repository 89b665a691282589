! Rank 1 waits in MPI_Recv for a message that nobody sends, and the rest wait for it in MPI_Allreduce.
module solver
  use mpi_f08
  implicit none
contains
  subroutine fetch_boundary(edge)
    real, intent(out) :: edge
    call MPI_Recv(edge, 1, MPI_REAL, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  end subroutine
end module

subroutine residual(local, total)
  use mpi
  implicit none
  real :: local, total
  integer :: error
  call MPI_Allreduce(local, total, 1, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, error)
end subroutine

program relax
  use solver
  implicit none
  integer :: rank
  real :: edge = 0, total
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Barrier(MPI_COMM_WORLD)
  if (rank == 1) then
    print '(a)', 'ready'
    flush (6)
    call fetch_boundary(edge)
  end if
  call residual(edge, total)
  call MPI_Finalize()
end program
