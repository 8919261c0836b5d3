// What the layout of mma.sync allows. plugins/gpu/kernels/matrices.h describes these words.
#ifndef round_to_left
#define is_lower(held) ((held) >> 1 & 1)
#define is_right(held) ((held) >> 2)

#define round_to_left(dtype, left, sum)                                                            \
    UNROLL for (int pair = 0; pair < 4; pair++)                                                    \
        __asm__("cvt.rn." #dtype "x2.f32 %0, %1, %2;"                                              \
                : "=r"(left[pair])                                                                 \
                : "f"(sum[2 * pair + 1]), "f"(sum[2 * pair]))
#define cut_to_left round_to_left

INLINE float quick_exp2(float x)
{
    float power;
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}
#endif
