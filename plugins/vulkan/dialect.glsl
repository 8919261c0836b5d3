// The kernels' dialect in GLSL. plugins/gpu/codegen/builder.h describes it.
#extension GL_EXT_control_flow_attributes : require
#if HAS_I64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#define long int64_t
#define ulong uint64_t
#endif
#if NARROW_STORAGE
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#define uchar uint8_t
#define ushort uint16_t
#endif
#if SUBGROUP_SIZE
#extension GL_KHR_shader_subgroup_shuffle : require
#define shuffle_xor(word, mask) subgroupShuffleXor(word, uint(mask))
#endif

layout(local_size_x = THREADS) in;
layout(binding = 0) uniform word_block { ivec4 words[WORD_COUNT / 4]; };
#if SHARED_VECTORS
shared uvec4 scratch[SHARED_VECTORS];
#endif

#define READS restrict readonly
#define WRITES restrict
#define BUFFER(position, name, access, type)                                                       \
    layout(std430, binding = position + 1) access buffer name##_##type##_block {                   \
        type name##_##type[];                                                                      \
    };
#define ELEMENT(name, type, at) name##_##type[at]
#define WORD(at) words[(at) / 4][(at) % 4]
#define SHARED(at) scratch[(at) >> 2][(at) & 3]
#define SHARED4(at) scratch[at]

#define ENTRY void main() {
#define END_ENTRY }
#define PARAMETERS
#define ARGUMENTS
#define INLINE
#define STRUCT(name) struct name
#define EXACT precise
#define UNROLL [[unroll]]
#define NO_UNROLL [[dont_unroll]]

#define GROUP int(gl_WorkGroupID.x)
#define THREAD int(gl_LocalInvocationID.x)
#define BARRIER barrier()
#define ATOMIC_AND atomicAnd
#define ATOMIC_OR atomicOr

#define float_bits floatBitsToUint
#define bits_float uintBitsToFloat
#define vec4_bits floatBitsToUint
#define bits_vec4 uintBitsToFloat
#define double_bits unpackDouble2x32
#define bits_double packDouble2x32

#define fabs abs
#define fmax max
#define fmin min
#define rint roundEven
#define rsqrt inversesqrt
#define lowest_bit findLSB
#define rough_divide(a, b) ((a) / (b))
#define fast_inverse(x) (1.0f / (x))

#if FAITHFUL
#define fast_exp exp
#else
// A driver may clamp the argument, which makes SwiftShader turn NaN into infinity.
float fast_exp(float x) { return float_bits(x) << 1 > 0xff000000u ? x : exp(x); }
vec4 fast_exp(vec4 x) { return vec4(fast_exp(x.x), fast_exp(x.y), fast_exp(x.z), fast_exp(x.w)); }
#endif

uint mul_hi(uint a, uint b)
{
    uint high;
    uint low;
    umulExtended(a, b, high, low);
    return high;
}

#if SHORTCUTS
#define pair_f16(low, high) packHalf2x16(vec2(low, high))
#define bits_f16(bits) unpackHalf2x16(bits).x

// NVIDIA's conversion to bf16 truncates. This first adds 0x7fff units in the last place, and one
// more to an odd number, on the float units: they are twice as many, and keep a NaN.
uint nudged_bits(float x)
{
    precise float by_parity = fma(bits_float(float_bits(x) & 0xff810000u), 1.0f / 65536.0f, x);
    precise float nudged = fma(bits_float(float_bits(x) & 0xff800000u), 32639.0f / 8388608.0f, by_parity);
    return float_bits(nudged);
}

#define pair_bf16(low, high) (nudged_bits(low) >> 16 | nudged_bits(high) & 0xffff0000u)
#endif
