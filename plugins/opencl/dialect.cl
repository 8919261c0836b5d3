// The kernels' dialect in OpenCL C. plugins/gpu/codegen/builder.h describes it.
#if HAS_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double4 dvec4;
#define double(x) ((double)(x))
#define dvec4(x, y, z, w) ((double4)(x, y, z, w))
#endif

typedef float4 vec4;
typedef uint2 uvec2;
typedef uint4 uvec4;
#define vec4(x, y, z, w) ((float4)(x, y, z, w))
#define uvec2(x, y) ((uint2)(x, y))
#define uvec4(x, y, z, w) ((uint4)(x, y, z, w))
#define float(x) ((float)(x))
#define int(x) ((int)(x))
#define uint(x) ((uint)(x))
#define long(x) ((long)(x))
#define ulong(x) ((ulong)(x))
#define uchar(x) ((uchar)(x))
#define ushort(x) ((ushort)(x))

typedef struct {
    int at[WORD_COUNT];
} word_block;

// Buffers are the entry's parameters, and every function of a kernel passes them on.
#define READS const
#define WRITES
#define BUFFER(position, name, access, type)
#define PARAMETER(name, access) __global access uint *restrict name,
#define ELEMENT(name, type, at) ((__global type *)name)[(uint)(at)]
#define WORD(position) words->at[position]
#define SHARED(at) ((__local uint *)scratch)[at]
#define SHARED4(at) scratch[at]

#define ENTRY                                                                                      \
    __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) SUBGROUPS void run(              \
        BUFFER_LIST const word_block block)                                                        \
    {                                                                                              \
        __local uint4 scratch[SHARED_VECTORS ? SHARED_VECTORS : 1];                                \
        const word_block *words = &block;
#define END_ENTRY }
#define PARAMETERS BUFFER_LIST const word_block *words, __local uint4 *scratch,
#define ARGUMENTS BUFFER_NAMES words, scratch,
#define INLINE static inline __attribute__((always_inline))
#define STRUCT(name)                                                                               \
    typedef struct name name;                                                                      \
    struct name
#define EXACT
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#define GROUP ((int)get_group_id(0))
#define THREAD ((int)get_local_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define ATOMIC_AND(word, bits) atomic_and(&word, bits)
#define ATOMIC_OR(word, bits) atomic_or(&word, bits)

#define float_bits(x) as_uint(x)
#define bits_float(x) as_float(x)
#define vec4_bits(x) as_uint4(x)
#define bits_vec4(x) as_float4(x)
#define double_bits(x) as_uint2(x)
#define bits_double(x) as_double(x)

#define lowest_bit(x) (31 - (int)clz((x) & -(x)))
#define fast_exp native_exp
#define fast_inverse native_recip
#define rough_divide(a, b) ((a) / (b))

// Subgroups of a known size come from Intel's extensions, or from NVIDIA's PTX.
#if SUBGROUP_SIZE && defined(cl_intel_required_subgroup_size)
#define SUBGROUPS __attribute__((intel_reqd_sub_group_size(SUBGROUP_SIZE)))
#define shuffle_xor(word, mask) intel_sub_group_shuffle_xor(word, uint(mask))
#elif SUBGROUP_SIZE
#define SUBGROUPS
INLINE uint shuffle_xor(uint word, int mask)
{
    uint other;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(word), "r"(mask));
    return other;
}
#else
#define SUBGROUPS
#endif

// From Ampere on, NVIDIA has an instruction for each of these.
#if SHORTCUTS
#define INSTRUCTION(name, type, code, text)                                                        \
    INLINE type name(float a, float b)                                                             \
    {                                                                                              \
        type result;                                                                               \
        __asm__(text : code(result) : "f"(a), "f"(b));                                             \
        return result;                                                                             \
    }
INSTRUCTION(pair_bf16, uint, "=r", "cvt.rn.bf16x2.f32 %0, %2, %1;")
INSTRUCTION(pair_f16, uint, "=r", "cvt.rn.f16x2.f32 %0, %2, %1;")
INSTRUCTION(min_or_nan, float, "=f", "min.NaN.f32 %0, %1, %2;")
INSTRUCTION(max_or_nan, float, "=f", "max.NaN.f32 %0, %1, %2;")
#define min_float min_or_nan
#define max_float max_or_nan

INLINE float bits_f16(uint bits)
{
    float x;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(ushort(bits)));
    return x;
}
#endif
