// What the tests of the GPU plugins share.
#include "common.h"

static nn_tensor upload(nn_context *nn, nn_shape shape, bool ones, uint32_t seed)
{
    int64_t count = 1;
    for (int32_t axis = 0; axis < shape.rank; axis++)
        count *= shape.sizes[axis];
    float *values = malloc((size_t)count * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < count; i++) {
        seed = (seed ^ seed >> 15) * 2654435761U + 1;
        values[i] = ones ? 1 : (float)(seed >> 8) / (1 << 22) - 2;
    }
    nn_tensor x = nn_from_f32(nn, values, shape);
    free(values);
    return x;
}

nn_tensor uploaded_ones(nn_context *nn, nn_shape shape)
{
    return upload(nn, shape, true, 0);
}

nn_tensor uploaded_noise(nn_context *nn, nn_shape shape, uint32_t seed)
{
    return upload(nn, shape, false, seed);
}

int64_t device_counter(nn_context *nn, const char *name)
{
    const char *details = nn_context_device_details(nn);
    const char *key = formatted("\"%s\": ", name);
    assert_contains(details, key);
    return strtoll(strstr(details, key) + strlen(key), NULL, 10);
}

bool computes(nn_context *nn)
{
    float got[3] = {0};
    nn_tensor x = nn_from_f32(nn, (const float[]){1, -2, 4}, NN_SHAPE(3));
    return nn_to_f32(nn_add_scalar(nn_mul_scalar(x, 2), 1), got, 3) == NN_OK && got[0] == 3 &&
           got[1] == -3 && got[2] == 9;
}
