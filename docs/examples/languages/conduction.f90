! A simulation that trains as it runs. Heat spreads along a rod whose conductivity depends on its
! temperature. A network learns that law from the temperatures alone, through the simulation's own
! implicit solver, which is a host op in a compiled step.

! The simulation, which knows nothing of nngrad.
module rod
    implicit none
    integer, parameter :: cells = 32

contains

    elemental real function conductivity(temperature)
        real, intent(in) :: temperature
        conductivity = 0.5 + 2 * temperature**2
    end function

    ! Each cell is drawn a little towards a wave that travels along the rod.
    function heated(temperature, step)
        real, intent(in) :: temperature(cells)
        integer, intent(in) :: step
        real :: heated(cells)
        integer :: i
        heated = 0.4 * temperature + 0.6 * [(0.5 + 0.9 * sin(0.6 * i + 0.37 * step), i = 1, cells)]
    end function

    ! One backward Euler step with insulated ends, for the conductivities k between the cells. The
    ! system is symmetric and tridiagonal.
    subroutine diffuse(before, k, after)
        real, intent(in) :: before(cells), k(cells - 1)
        real, intent(out) :: after(cells)
        real :: diagonal(cells)
        integer :: i
        diagonal = 1 + [0., k] + [k, 0.]
        after = before
        do i = 2, cells
            after(i) = after(i) + k(i - 1) / diagonal(i - 1) * after(i - 1)
            diagonal(i) = diagonal(i) - k(i - 1)**2 / diagonal(i - 1)
        end do
        after(cells) = after(cells) / diagonal(cells)
        do i = cells - 1, 1, -1
            after(i) = (after(i) + k(i) * after(i + 1)) / diagonal(i)
        end do
    end subroutine
end module

module learning
    use, intrinsic :: iso_c_binding, only: c_ptr
    use nngrad
    use rod
    implicit none
    type(nn_op) :: solver
    type(nn_layer) :: law
    type(nn_optimizer) :: adam

contains

    subroutine solve(use) bind(c)
        type(nn_host_use), intent(in) :: use
        real, pointer :: before(:), k(:), after(:)
        call nn_host_input(use, 0, before)
        call nn_host_input(use, 1, k)
        call nn_host_output(use, 0, after)
        if (.not. nn_failed(use%context)) call diffuse(before, k, after)
    end subroutine

    type(nn_tensor) function diffused(before, k)
        type(nn_tensor), intent(in) :: before, k
        type(nn_tensor) :: outputs(1)
        call nn_apply_op(solver, [before, k], outputs=outputs)
        diffused = outputs(1)
    end function

    type(nn_tensor) function differences(x)
        type(nn_tensor), intent(in) :: x
        differences = nn_slice(x, 0, 1, cells, 1) - nn_slice(x, 0, 0, cells - 1, 1)
    end function

    ! The system is symmetric, so the same solver gives the adjoint.
    subroutine solve_gradient(use, gradients) bind(c)
        type(nn_op_use), intent(in) :: use
        type(nn_tensor), intent(inout) :: gradients(*)
        gradients(1) = diffused(nn_op_upstream(use, 0), nn_op_input(use, 1))
        gradients(2) = -differences(gradients(1)) * differences(nn_op_output(use, 0))
    end subroutine

    type(nn_tensor) function learned_conductivity(temperatures)
        type(nn_tensor), intent(in) :: temperatures
        learned_conductivity = nn_squeeze(nn_forward(law, nn_unsqueeze(temperatures, -1)), [-1])
    end function

    ! The inputs are the temperatures between the cells, and in them before and after a step.
    subroutine learn(user, inputs, outputs) bind(c)
        type(c_ptr), value, intent(in) :: user
        type(nn_tensor), intent(in) :: inputs(*)
        type(nn_tensor), intent(inout) :: outputs(*)
        outputs(1) = nn_mse_loss(diffused(inputs(2), learned_conductivity(inputs(1))), inputs(3))
        call nn_minimize(adam, outputs(1))
    end subroutine
end module

program conduction
    use learning
    implicit none
    integer, parameter :: steps = 5000
    real, parameter :: probes(3) = [0.2, 0.5, 0.8]
    type(nn_context) :: nn
    type(nn_compiled) :: training
    type(nn_scope) :: scope
    type(nn_tensor) :: loss(1)
    real :: temperature(cells), before(cells), between(cells - 1), found(3)
    integer :: step

    nn = nn_context_create()
    law = nn_sequential(nn)
    call nn_append(law, nn_linear(nn, 1, 16))
    call nn_append(law, nn_activation(nn, nn_tanh))
    call nn_append(law, nn_linear(nn, 16, 1))
    call nn_append(law, nn_activation(nn, nn_softplus))
    adam = nn_adam(law, 2d-2)
    call nn_set_schedule(adam, nn_schedule_options(decay=NN_DECAY_COSINE, steps=steps))
    solver = nn_define_host_op(nn, nn_host_op_description(name='diffuse', input_count=2, &
        output_count=1, compute=solve, gradient=solve_gradient))
    training = nn_compile(nn, learn, input_count=3, output_count=1)

    temperature = 0.5
    do step = 1, steps
        between = (temperature(2:) + temperature(:cells - 1)) / 2
        before = heated(temperature, step)
        call diffuse(before, conductivity(between), temperature)

        scope = nn_scope_begin(nn)
        call nn_call(training, [nn_from_array(nn, between), nn_from_array(nn, before), &
            nn_from_array(nn, temperature)], loss)
        if (mod(step, 1000) == 0) print '(a, i5, a, es9.2)', 'step', step, ', loss', nn_item(loss(1))
        call nn_scope_end(scope)
    end do

    call nn_to_array(learned_conductivity(nn_from_array(nn, probes)), found)
    if (nn_failed(nn)) error stop nn_error_message(nn) ! the first failure, wherever it was
    call nn_context_destroy(nn)

    print '(a, 3f7.3)', 'learned:', found, 'true:   ', conductivity(probes)
    if (.not. all(abs(found / conductivity(probes) - 1) < 0.02)) error stop 'the law is wrong'
end program
