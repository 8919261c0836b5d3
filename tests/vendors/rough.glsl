// Arithmetic that is about as poor as Vulkan allows: f32 is off by a rounding or two, either way,
// and f64 is no better.
float roughen(float x)
{
    uint bits = float_bits(x);
    uint exponent = bits >> 23 & 255u;
    return exponent < 2u || exponent > 253u ? x : bits_float(bits + bits % 3u - 1u);
}

float poor_divide(float a, float b) { precise float result = a * roughen(1.0f / b); return result; }
float poor_sqrt(float x) { return roughen(sqrt(x)); }
float poor_fma(float a, float b, float c) { precise float result = a * b + c; return result; }

#if HAS_F64
double roughen(double x) { return bits_double(double_bits(x) & uvec2(0xe0000000u, 0xffffffffu)); }
double poor_divide(double a, double b) { precise double result = a * roughen(1.0 / b); return result; }
double poor_sqrt(double x)
{
    precise double result = roughen(sqrt(x)) * 1.0000001lf;
    return result;
}
#endif

#undef rough_divide
#define rough_divide poor_divide
#define sqrt poor_sqrt
#define fma poor_fma
