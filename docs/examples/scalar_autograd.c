// Derivatives of a scalar expression, and a derivative of one of those.
#include <nngrad/nn.h>

#include <stdio.h>

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_tensor x = nn_from_f32(nn, &(float){2}, NN_SCALAR_SHAPE);
    nn_tensor y = nn_from_f32(nn, &(float){5}, NN_SCALAR_SHAPE);

    // z = 2x² + 3y + 1
    nn_tensor z = nn_add_scalar(nn_add(nn_mul_scalar(nn_square(x), 2), nn_mul_scalar(y, 3)), 1);

    nn_tensor dz_dx = nn_grad(z, x); // an ordinary tensor
    double by_x = nn_item(dz_dx);
    double by_y = nn_item(nn_grad(z, y));
    double twice_by_x = nn_item(nn_grad(dz_dx, x));
    printf("dz/dx = %g, dz/dy = %g, d²z/dx² = %g\n", by_x, by_y, twice_by_x);

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return by_x == 8 && by_y == 3 && twice_by_x == 4 ? 0 : 1;
}
