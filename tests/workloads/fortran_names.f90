module solver
contains
  subroutine relax()
    print '(a)', 'ready'
    flush(6)
    call sleep(3600)
  end subroutine
end module

subroutine outer_step()
  use solver
  call relax()
end subroutine

program heat
  call outer_step()
end program
