// Max-pooling, its indices, its gradient, and the gradient of that gradient.
#include <nngrad/nn.h>

#include <stdio.h>

// Prints a tensor of up to nine elements, and says whether they are the expected ones.
static bool show(const char *name, nn_tensor x, const float *expected)
{
    float values[9] = {0};
    bool right = nn_to_f32(x, values, nn_element_count(x)) == NN_OK;
    printf("%-16s", name);
    for (int64_t i = 0; i < nn_element_count(x); i++) {
        printf(" %g", values[i]);
        right &= values[i] == expected[i];
    }
    printf("\n");
    return right;
}

int main(void)
{
    nn_context *nn = nn_context_create(NULL);
    nn_tensor image = nn_from_f32(nn, (float[]){0, 1, 2, 5, 4, 3, 6, 7, 8}, NN_SHAPE(1, 1, 3, 3));

    nn_pool_options options;
    nn_pool_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = 1;
    nn_tensor maxima = nn_max_pool2d(image, 2, 2, &options);
    bool right = show("maxima", maxima, (float[]){5, 4, 7, 8});
    right &= show("indices", nn_max_pool2d_indices(image, 2, 2, &options), (float[]){3, 4, 7, 8});

    // The gradient sends each upstream value to the place of its maximum.
    nn_tensor upstream = nn_from_f32(nn, (float[]){1, 2, 3, 4}, nn_shape_of(maxima));
    nn_tensor gradient = NN_NO_TENSOR;
    nn_vjp(maxima, upstream, &image, 1, &gradient);
    right &= show("gradient", gradient, (float[]){0, 0, 0, 1, 2, 0, 0, 3, 4});

    // Its own gradient, with respect to the upstream, reads from those places.
    nn_tensor cotangent = nn_reshape(nn_arange(nn, NN_F32, 10, 19, 1), nn_shape_of(image));
    nn_tensor second = NN_NO_TENSOR;
    nn_vjp(gradient, cotangent, &upstream, 1, &second);
    right &= show("second gradient", second, (float[]){13, 14, 17, 18});

    if (nn_failed(nn))
        fprintf(stderr, "%s\n", nn_error_message(nn));
    nn_context_destroy(nn);
    return right ? 0 : 1;
}
