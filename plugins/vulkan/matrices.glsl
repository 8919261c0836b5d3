// The matrix units in GLSL. plugins/gpu/kernels/matrices.h describes these words.
#ifndef SUM_TILE
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_bfloat16 : enable

#define element_bf16 bfloat16_t
#define element_f16 float16_t
#define LEFT_TILE(dtype) coopmat<element_##dtype, gl_ScopeSubgroup, $ROWS, $INNER, gl_MatrixUseA>
#define RIGHT_TILE(dtype) coopmat<element_##dtype, gl_ScopeSubgroup, $INNER, $COLUMNS, gl_MatrixUseB>
#define RESULT_TILE(element) coopmat<element, gl_ScopeSubgroup, $ROWS, $COLUMNS, gl_MatrixUseAccumulator>
#define SUM_TILE RESULT_TILE(float)
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

#define clear_tile(sum) sum = SUM_TILE(0.0f)
#define load_left(tile, at, pitch, order) coopMatLoad(tile, scratch, at, pitch, order)
#define load_right load_left
#define multiply_add(dtype, sum, left, right) sum = coopMatMulAdd(left, right, sum)
#define store_sums(sum, at, pitch) coopMatStore(sum, scratch, at, pitch, BY_ROWS)

// A driver may truncate as it converts, as NVIDIA's does to bf16, which would make every weight and
// result of attention too small. So they are rounded first; the `min` keeps a NaN one.
#define nearest_bf16(x) intBitsToFloat((min(floatBitsToInt(x), 0x7fff0000) + 0x8000) & ~0xffff)
#define nearest_f16(x) (x)
#define store_narrowed(dtype, sum, at, pitch)                                                      \
    {                                                                                              \
        SUM_TILE rounded = sum;                                                                    \
        UNROLL for (int held = 0; held < rounded.length(); held++)                                 \
            rounded[held] = nearest_##dtype(rounded[held]);                                        \
        coopMatStore(RESULT_TILE(element_##dtype)(rounded), scratch, at, pitch, BY_ROWS);          \
    }

// The driver does not say which lane holds which element, so the tile is loaded from a table.
#define find_positions(positions)                                                                  \
    for (int position = THREAD; position < $ROWS * $COLUMNS; position += THREADS)                     \
        put_float(position, float(position));                                                      \
    BARRIER;                                                                                       \
    coopMatLoad(positions, scratch, 0, $COLUMNS / 4, BY_ROWS);                                        \
    BARRIER

#define subgroup_any subgroupAny
#define SUBGROUP_BARRIER                                                                           \
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,                  \
                   gl_SemanticsAcquireRelease)
#endif
