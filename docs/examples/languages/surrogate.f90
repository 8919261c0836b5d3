! Fits a network to a function of two variables, from Fortran.

! The part of the C API that this program uses.
module nngrad
    use, intrinsic :: iso_c_binding
    implicit none

    type, bind(c) :: nn_tensor
        type(c_ptr) :: context
        integer(c_int32_t) :: slot, generation
    end type

    type, bind(c) :: nn_scope
        type(c_ptr) :: context
        integer(c_int32_t) :: depth, serial
    end type

    type, bind(c) :: nn_shape
        integer(c_int32_t) :: rank
        integer(c_int64_t) :: sizes(8)
    end type

    interface
        type(c_ptr) function nn_context_create(options) bind(c)
            import
            type(c_ptr), value :: options
        end function
        subroutine nn_context_destroy(nn) bind(c)
            import
            type(c_ptr), value :: nn
        end subroutine
        type(c_ptr) function nn_error_message(nn) bind(c)
            import
            type(c_ptr), value :: nn
        end function
        type(nn_scope) function nn_scope_begin(nn) bind(c)
            import
            type(c_ptr), value :: nn
        end function
        subroutine nn_scope_end(scope) bind(c)
            import
            type(nn_scope), value :: scope
        end subroutine
        type(nn_tensor) function nn_from_f32(nn, data, shape) bind(c)
            import
            type(c_ptr), value :: nn
            real(c_float), intent(in) :: data(*)
            type(nn_shape), value :: shape
        end function
        real(c_double) function nn_item(x) bind(c)
            import
            type(nn_tensor), value :: x
        end function
        type(nn_tensor) function nn_tanh(x) bind(c)
            import
            type(nn_tensor), value :: x
        end function
        type(nn_tensor) function nn_mse_loss(prediction, target, options) bind(c)
            import
            type(nn_tensor), value :: prediction, target
            type(c_ptr), value :: options
        end function
        type(c_ptr) function nn_sequential(nn) bind(c)
            import
            type(c_ptr), value :: nn
        end function
        type(c_ptr) function nn_linear(nn, inputs, outputs, options) bind(c)
            import
            type(c_ptr), value :: nn, options
            integer(c_int64_t), value :: inputs, outputs
        end function
        type(c_ptr) function nn_activation(nn, function) bind(c)
            import
            type(c_ptr), value :: nn
            type(c_funptr), value :: function
        end function
        integer(c_int) function nn_append(layer, child) bind(c)
            import
            type(c_ptr), value :: layer, child
        end function
        type(nn_tensor) function nn_forward(layer, x) bind(c)
            import
            type(c_ptr), value :: layer
            type(nn_tensor), value :: x
        end function
        type(c_ptr) function nn_adamw(model, rate, options) bind(c)
            import
            type(c_ptr), value :: model, options
            real(c_double), value :: rate
        end function
        integer(c_int) function nn_minimize(optimizer, loss) bind(c)
            import
            type(c_ptr), value :: optimizer
            type(nn_tensor), value :: loss
        end function
        integer(c_int) function puts(text) bind(c)
            import
            type(c_ptr), value :: text
        end function
    end interface

contains

    ! Fortran stores columns first, so an array (features, samples) is a tensor [samples, features].
    type(nn_tensor) function tensor_from(nn, array)
        type(c_ptr), intent(in) :: nn
        real(c_float), intent(in), contiguous :: array(:, :)
        tensor_from = nn_from_f32(nn, array, &
                                  nn_shape(2, [size(array, 2), size(array, 1), 0, 0, 0, 0, 0, 0]))
    end function
end module

program surrogate
    use nngrad
    implicit none
    type(c_ptr) :: nn, model, adam
    type(nn_scope) :: scope
    type(nn_tensor) :: loss
    real(c_float) :: points(2, 64), values(1, 64)
    real(c_double) :: error
    integer :: step, status

    nn = nn_context_create(c_null_ptr)
    model = nn_sequential(nn)
    status = nn_append(model, nn_linear(nn, 2_c_int64_t, 32_c_int64_t, c_null_ptr))
    status = nn_append(model, nn_activation(nn, c_funloc(nn_tanh)))
    status = nn_append(model, nn_linear(nn, 32_c_int64_t, 1_c_int64_t, c_null_ptr))
    adam = nn_adamw(model, 1d-2, c_null_ptr)

    call random_init(repeatable=.true., image_distinct=.false.)
    do step = 1, 1000
        call random_number(points)
        values(1, :) = sin(3 * points(1, :)) * points(2, :)
        scope = nn_scope_begin(nn)
        loss = nn_mse_loss(nn_forward(model, tensor_from(nn, points)), tensor_from(nn, values), &
                           c_null_ptr)
        if (nn_minimize(adam, loss) /= 0) then ! any earlier failure shows here too
            status = puts(nn_error_message(nn))
            error stop
        end if
        error = nn_item(loss)
        call nn_scope_end(scope)
    end do
    call nn_context_destroy(nn)

    print '(a, es9.2)', 'mean squared error:', error
    if (.not. error < 2d-3) error stop 'the fit is poor'
end program
