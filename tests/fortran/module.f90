! The Fortran module: the order of elements, axes and indices; text, options and callbacks.
module checks
    use, intrinsic :: iso_c_binding
    use nngrad
    implicit none
    type(nn_context) :: nn
    integer :: failures = 0

contains

    subroutine check(holds, what)
        logical, intent(in) :: holds
        character(*), intent(in) :: what
        if (holds .and. .not. nn_failed(nn)) return
        print '(4a)', 'FAILED: ', what, ' ', nn_error_message(nn)
        failures = failures + 1
        call nn_clear_error(nn)
    end subroutine

    subroutine check_error(code, part)
        integer, intent(in) :: code
        character(*), intent(in) :: part
        logical :: holds
        holds = nn_error_code(nn) == code .and. index(nn_error_message(nn), part) > 0
        if (holds) call nn_clear_error(nn)
        call check(holds, 'no error with "' // part // '"')
    end subroutine

    logical function has_shape(x, sizes)
        type(nn_tensor), intent(in) :: x
        integer, intent(in) :: sizes(:)
        has_shape = nn_rank(x) == size(sizes)
        if (has_shape) has_shape = all(nn_shape_of(x) == sizes)
    end function

    subroutine an_array_is_a_tensor_with_its_axes_reversed()
        real :: a(2, 3, 4), back(2, 3, 4), sums(2, 4)
        type(nn_tensor) :: x
        integer :: i
        a = reshape([(real(i), i = 1, 24)], shape(a))
        x = nn_from_array(nn, a)
        call check(has_shape(x, [4, 3, 2]), 'the shape')
        call check(nn_item(nn_select(nn_select(nn_select(x, 0, 3), 0, 0), 0, 1)) == a(2, 1, 4), &
            'x[k][j][i] is a(i + 1, j + 1, k + 1)')
        call nn_to_array(nn_sum(x, [-2]), sums)
        call check(all(sums == sum(a, dim=2)), 'dimension d is axis -d')
        call check(nn_item(nn_sum(x)) == 300, 'no axes mean all')
        call check(has_shape(nn_sum(x, [-1], keep=.true.), [4, 3, 1]), 'keep')
        call nn_to_array(2d0 * x**2 - x / 2d0 + (1d0 - x), back)
        call check(all(back == 2 * a**2 - a / 2 + (1 - a)), 'operators')
    end subroutine

    subroutine a_product_takes_its_factors_in_reverse()
        real :: a(2, 3), b(3, 2), c(2, 2)
        a = reshape([1, 2, 3, 4, 5, 6], shape(a))
        b = reshape([1, 0, 2, -1, 3, 1], shape(b))
        call nn_to_array(nn_matmul(nn_from_array(nn, b), nn_from_array(nn, a)), c)
        call check(all(c == matmul(a, b)), 'matmul')
    end subroutine

    subroutine indices_count_from_zero()
        real, parameter :: a(4) = [5, 9, 7, 1]
        real :: taken(2)
        type(nn_tensor) :: x, places
        integer :: found(2)
        x = nn_from_array(nn, a)
        call check(nn_item(nn_argmax(x)) == maxloc(a, 1) - 1, 'argmax')
        call nn_to_array(nn_topk(x, 2, 0, .true., places), taken)
        call nn_to_array(places, found)
        call check(all(taken == [9, 7] .and. found == [1, 2]), 'topk')
        call nn_to_array(nn_take(x, 0, nn_from_array(nn, [0, 3])), taken)
        call check(all(taken == [5, 1]), 'take')
        call nn_to_array(nn_take(x, 0, nn_from_array(nn, [1, 4])), taken)
        call check_error(NN_ERROR_INDEX, 'index 4 is out of range')
    end subroutine

    subroutine sections_and_every_kind_of_element_are_taken()
        real(c_double) :: a(4, 3), b(4, 3), none(0, 2)
        complex :: z(2)
        integer(c_int64_t) :: wide
        integer :: i, flags(3)
        a = reshape([(i / 3d0, i = 1, 12)], shape(a))
        b = 0
        call nn_to_array(nn_from_array(nn, a(4:1:-2, 2:)), b(1:3:2, :2))
        call check(all(b(1:3:2, :2) == a(4:1:-2, 2:)) .and. count(b /= 0) == 4, 'sections')
        call nn_to_array(nn_from_array(nn, 2_c_int64_t**60 + 1), wide)
        call check(wide == 2_c_int64_t**60 + 1, 'a wide scalar')
        call nn_to_array(nn_from_array(nn, a(:3, 1) > 0.5), flags)
        call check(all(flags == [0, 1, 1]), 'logicals')
        call nn_to_array(nn_flip(nn_from_array(nn, [(1., 2.), (3., 4.)]), [-1]), z)
        call check(all(z == [(2., 1.), (4., 3.)]), 'complex numbers')
        call check(has_shape(nn_from_array(nn, none), [2, 0]), 'an empty array')
        call check(nn_size(nn_zeros(nn, NN_U8, [2_c_int64_t**31]), 0) == 2_c_int64_t**31, 'wide sizes')
    end subroutine

    subroutine an_array_of_another_shape_is_refused()
        real :: wrong(2, 3), column(3)
        integer :: status
        wrong = 7
        call nn_to_array(nn_ones(nn, NN_F32, [2, 3]), wrong, status)
        call check_error(NN_ERROR_SHAPE, 'the array has the shape (2, 3), and the tensor needs (3, 2)')
        call check(status == NN_ERROR_SHAPE .and. all(wrong == 7), 'the array stays')
        call nn_to_array(nn_ones(nn, NN_F32, [3, 1]), column)
        call check(all(column == 1), 'axes of size 1 do not count')
        call nn_want(nn_ones(nn, NN_F32, [1, 1, 1, 1, 1, 1, 1, 1, 1]))
        call check_error(NN_ERROR_SHAPE, '9')
    end subroutine

    subroutine options_keep_their_defaults()
        type(nn_tensor) :: image, window, weight(1)
        type(nn_optimizer) :: adamw
        type(nn_context) :: other
        type(nn_counters) :: counters
        image = nn_ones(nn, NN_F32, [1, 1, 5, 7])
        window = nn_ones(nn, NN_F32, [1, 1, 3, 3])
        call check(has_shape(nn_conv2d(image, window, NN_NO_TENSOR, nn_conv_options(stride=[1, 2])), &
            [1, 1, 3, 3]), 'a stride')
        weight = nn_variable(nn_from_array(nn, 1.))
        adamw = nn_optimizer_create(nn, NN_RULE_ADAMW)
        call nn_optimizer_add_variables(adamw, weight, 0.5d0, nn_optimizer_options(beta1=0.5d0))
        call nn_minimize(adamw, weight(1))
        call check(abs(nn_item(weight(1)) - (1 - 0.5 * 0.01 - 0.5)) < 1e-6, "AdamW's own decay")
        call nn_get_counters(nn, counters)
        call check(counters%runs > 0, 'counters')
        other = nn_context_create(nn_context_options(backend='nonesuch  '))
        call check(index(nn_error_message(other), 'nonesuch:') > 0, nn_error_message(other))
        call nn_context_destroy(other)
    end subroutine

    subroutine text_needs_no_conversion()
        character(40) :: path = 'fortran_module.safetensors'
        type(nn_layer) :: model, again
        integer :: unit
        model = nn_linear(nn, 2, 3, nn_linear_options(bias=.false.))
        call nn_save_layer(model, path)
        again = nn_load_layer(nn, path)
        open(newunit=unit, file=path, status='old')
        close(unit, status='delete')
        call check(nn_layer_kind(again) == 'linear' .and. len(nn_layer_kind(again)) == 6, 'a result')
        call check(nn_layer_parameter_count(again, .false.) == 6, 'no bias')
        call nn_freeze(again, frozen=.true.)
        call check(nn_layer_parameter_count(again, .true.) == 0, 'no pattern means all')
        call check(len(nn_layer_child_name(again, 5)) == 0, 'NULL is empty')
    end subroutine

    ! Scales the second row of a matrix.
    subroutine scale_row(use) bind(c)
        type(nn_host_use), intent(in) :: use
        real(c_double), pointer :: given(:, :), made(:, :)
        call nn_host_input(use, 0, given)
        call nn_host_output(use, 0, made)
        if (nn_failed(use%context)) return
        if (any(given < 0)) call nn_fail(use%context, NN_ERROR_ARGUMENT, 'negative')
        made = given
        made(2, :) = nn_host_attribute(use, 0) * given(2, :)
    end subroutine

    subroutine a_host_op_sees_arrays_as_they_were_passed()
        real(c_double) :: a(2, 3)
        type(nn_op) :: op
        type(nn_tensor) :: y(1)
        op = nn_define_host_op(nn, nn_host_op_description('row', 1, 1, 1, scale_row))
        a = reshape([1, 2, 3, 4, 5, 6], shape(a))
        call nn_apply_op(op, [nn_from_array(nn, a)], [2d0], y)
        call nn_to_array(y(1), a)
        call check(all(a == reshape([1, 4, 3, 8, 5, 12], shape(a))), 'a host op')
        call nn_apply_op(op, [nn_from_array(nn, -a)], [2d0], y)
        call nn_to_array(y(1), a)
        call check_error(NN_ERROR_ARGUMENT, 'row: negative')
        call nn_apply_op(op, [nn_from_array(nn, real(a))], [2d0], y)
        call nn_to_array(y(1), a)
        call check_error(NN_ERROR_DTYPE, 'which is f32 (2, 3)')
    end subroutine

    subroutine decay(user, inputs, outputs) bind(c)
        type(c_ptr), value, intent(in) :: user
        type(nn_tensor), intent(in) :: inputs(*)
        type(nn_tensor), intent(inout) :: outputs(*)
        if (c_associated(user)) return
        outputs(1) = inputs(1) * 0.5d0
        outputs(2) = outputs(1)
    end subroutine

    subroutine short_arrays_are_refused()
        type(nn_loop_description) :: loop
        type(nn_tensor) :: x, results(2)
        real :: room(2)
        x = nn_from_array(nn, [8d0])
        loop = nn_loop_description(steps=3, state_count=1, output_count=1)
        call nn_loop(nn, decay, description=loop, inputs=[x], outputs=results(1:1))
        call check_error(NN_ERROR_ARGUMENT, 'outputs has a size of 1, and needs 2')
        call nn_call(nn_compile(nn, decay, input_count=1, output_count=2), [x], results(1:1))
        call check_error(NN_ERROR_ARGUMENT, 'the arrays hold 1 and 1')
        call nn_vmap(decay, inputs=[x], outputs=results(1:1), output_count=2)
        call check_error(NN_ERROR_ARGUMENT, 'outputs has a size of 1')
        call nn_grads(nn_sum(x), [x, x], results(1:1))
        call check_error(NN_ERROR_ARGUMENT, 'gradients has a size of 1')
        call nn_apply_op(nn_define_host_op(nn, nn_host_op_description('row', 1, 1, 1, scale_row)), &
            [x], outputs=results)
        call check_error(NN_ERROR_ARGUMENT, 'the arrays hold 1, 0 and 2')
        call nn_to_f32(nn_concat([x, x, x], 0), room, 3)
        call check_error(NN_ERROR_ARGUMENT, 'data has a size of 2')
        call check(.not. c_associated(results(2)%context%address), 'a neighbour was overwritten')
        call nn_loop(nn, decay, description=loop, inputs=[x], outputs=results)
        call check(nn_item(nn_sum(results(2))) == 7, 'a loop with no count')
        x = nn_matmul(results(2), results(2))
        call check_error(NN_ERROR_SHAPE, 'reversed')
    end subroutine

    logical(c_bool) function count_epochs(user, progress) bind(c)
        type(c_ptr), value, intent(in) :: user
        type(nn_progress), intent(in) :: progress
        integer, pointer :: epochs
        call c_f_pointer(user, epochs)
        epochs = int(progress%epoch)
        count_epochs = .true.
    end function

    subroutine nested_options_and_callbacks_reach_the_library()
        character(*), parameter :: row = '1|2|3' // new_line('a') // '2|4|5' // new_line('a')
        character(5 + 20 * len(row)), target :: table = 'a|b|c' // new_line('a') // repeat(row, 19)
        type(nn_dataset_options) :: options
        type(nn_dataset) :: samples
        integer, target :: epochs
        options%target = 'c'
        options%table = nn_table_options(separator='|', ignore='b')
        samples = nn_dataset_parse(nn, c_loc(table), len_trim(table), options)
        call check(nn_dataset_count(samples) == 38, 'a table in memory')
        call nn_fit(nn_model_create(samples), samples, &
            nn_fit_options(epochs=2, progress=count_epochs, user=c_loc(epochs)))
        call check(epochs == 2, 'progress')
    end subroutine
end module

program main
    use checks
    implicit none
    nn = nn_context_create()
    call an_array_is_a_tensor_with_its_axes_reversed()
    call a_product_takes_its_factors_in_reverse()
    call indices_count_from_zero()
    call sections_and_every_kind_of_element_are_taken()
    call an_array_of_another_shape_is_refused()
    call options_keep_their_defaults()
    call text_needs_no_conversion()
    call a_host_op_sees_arrays_as_they_were_passed()
    call short_arrays_are_refused()
    call nested_options_and_callbacks_reach_the_library()
    call nn_context_destroy(nn)
    if (failures > 0) error stop 'some checks failed'
end program
