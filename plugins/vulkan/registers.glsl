// What the layout of NVIDIA's fragments allows. plugins/gpu/kernels/matrices.h describes these words.
#ifndef round_to_left
#define is_lower(held) ((held) >> 2)
#define is_right(held) ((held) >> 1 & 1)

#define cut_to_left(dtype, left, sum)                                                              \
    UNROLL for (int held = 0; held < 8; held++) left[held] = element_##dtype(sum[held])

// The driver truncates as it converts to bf16. Veltkamp's splitting rounds first, and keeps a NaN.
float rounded_bf16(float x)
{
    precise float spread = fma(x, 65536.0f, x);
    precise float high = fma(x, -65536.0f, spread);
    return high;
}

#define rounded_f16(x) (x)
#define round_to_left(dtype, left, sum)                                                            \
    {                                                                                              \
        SUM_TILE rounded;                                                                          \
        UNROLL for (int held = 0; held < 8; held++) rounded[held] = rounded_##dtype(sum[held]);    \
        cut_to_left(dtype, left, rounded);                                                         \
    }

#define quick_exp2 exp2
#endif
