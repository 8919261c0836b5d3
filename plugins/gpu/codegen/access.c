// How a part reaches memory: bindings, loads and stores, and the arithmetic of strides.
#include "codegen/part.h"
#include "kernels/kernels.h"

// A dtype is its row in <nngrad/types.h>, and the macros of storage.kernel that end in its name.
uint32_t gpu_dtypes(const gpu_traits *traits)
{
    uint32_t bits = 0;
    for (int dtype = 0; dtype < NN_DTYPE_COUNT; dtype++) {
        nn_dtype type = gpu_register_type((nn_dtype)dtype);
        if ((type != NN_F64 || traits->f64) && (type != NN_I64 || traits->i64))
            bits |= 1U << dtype;
    }
    return bits;
}

const char *gpu_type_name(nn_dtype dtype)
{
    static const char *const names[] = {[NN_F32] = "float",
                                        [NN_F64] = "double",
                                        [NN_I32] = "int",
                                        [NN_I64] = "long",
                                        [NN_BOOL] = "bool"};
    return names[gpu_register_type(dtype)];
}

// ---- Views --------------------------------------------------------------------------------------

nn_axes gpu_axis_range(int32_t first, int32_t end)
{
    nn_axes range = {0};
    for (int32_t axis = first; axis < end; axis++)
        range.axes[range.count++] = axis;
    return range;
}

nn_axes gpu_other_axes(int32_t rank, int32_t axis)
{
    nn_axes others = {0};
    for (int32_t other = 0; other < rank; other++)
        if (other != axis)
            others.axes[others.count++] = other;
    return others;
}

int64_t gpu_index_size(const int64_t *sizes, nn_axes index)
{
    int64_t size = 1;
    for (int32_t i = 0; i < index.count; i++)
        size *= sizes[index.axes[i]];
    return size;
}

int64_t gpu_element_count(const nn_view *view)
{
    return gpu_index_size(view->sizes, gpu_axis_range(0, view->rank));
}

bool gpu_is_aligned(const nn_view *view, int32_t axis, int32_t width)
{
    bool aligned = view->strides[axis] == 1 && view->sizes[axis] % width == 0 &&
                   view->offset % width == 0 && view->shift == NN_NONE;
    for (int32_t other = 0; other < view->rank; other++)
        aligned &= other == axis || view->sizes[other] == 1 || view->strides[other] % width == 0;
    return aligned;
}

nn_view gpu_dense(nn_view view, int32_t rank, const int64_t *sizes)
{
    int64_t stride = 1;
    view.rank = rank;
    for (int32_t axis = rank - 1; axis >= 0; axis--) {
        view.sizes[axis] = sizes[axis];
        view.strides[axis] = stride;
        stride *= sizes[axis];
    }
    return view;
}

nn_view gpu_scratch(const nn_launch *launch, nn_dtype dtype, int64_t first_byte, int64_t count)
{
    nn_view view = *launch->workspace;
    view.dtype = dtype;
    view.offset = (view.offset + first_byte) / gpu_dtype_bytes(dtype);
    return gpu_dense(view, 1, &count);
}

// ---- Bindings -----------------------------------------------------------------------------------

// Each view gets a binding of its own, so that a source does not depend on where the planner puts
// things, and the compiler may move loads past stores. Only a view that is updated in place shares.
static int32_t add_binding(gpu_builder *builder, gpu_binding wanted)
{
    gpu_part *part = &builder->part;
    for (int32_t i = 0; i < part->binding_count; i++) {
        gpu_binding *known = &part->bindings[i];
        if (known->slot == wanted.slot && (known->writes || wanted.writes) &&
            known->first_byte == wanted.first_byte && known->end_byte == wanted.end_byte) {
            known->writes = true;
            known->shifted |= wanted.shifted;
            known->types |= wanted.types;
            return i;
        }
    }
    if (part->binding_count == GPU_MAX_BUFFERS) {
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "it has too many operands");
        return 0;
    }
    part->bindings[part->binding_count] = wanted;
    return part->binding_count++;
}

static unsigned access_types(const gpu_traits *traits, nn_dtype dtype, unsigned accesses)
{
    // By the bytes that move at once.
    static const unsigned carriers[4 * sizeof(double) + 1] = {
        [1] = AS_UCHAR, [2] = AS_USHORT, [4] = AS_UINT, [8] = AS_UVEC2, [16] = AS_UVEC4};
    size_t bytes = (size_t)gpu_dtype_bytes(dtype);
    unsigned types = accesses & GPU_RAW ? AS_UVEC4 : 0;
    if (accesses & (GPU_LOAD | GPU_STORE))
        types |= bytes < 4 && !traits->narrow_storage ? AS_UINT : carriers[bytes];
    if (accesses & (GPU_LOAD4 | GPU_STORE4))
        types |= carriers[4 * bytes];
    return types;
}

int32_t gpu_bind(gpu_builder *builder, const nn_view *view, unsigned accesses)
{
    int64_t first = view->offset;
    int64_t last = view->offset;
    for (int32_t axis = 0; axis < view->rank; axis++) {
        int64_t reach = gpu_max(view->sizes[axis] - 1, 0) * view->strides[axis];
        *(reach < 0 ? &first : &last) += reach;
    }
    if (last > INT32_MAX)
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "a buffer is over the limit of 2^31 elements");
    int32_t bytes = gpu_dtype_bytes(view->dtype);
    return add_binding(builder, (gpu_binding){
                                    .slot = view->slot,
                                    .writes = accesses & (GPU_STORE | GPU_STORE4),
                                    .shifted = view->shift != NN_NONE,
                                    .types = access_types(builder->traits, view->dtype, accesses),
                                    .first_byte = first * bytes,
                                    .end_byte = (last + 1) * bytes,
                                });
}

int32_t gpu_bind_faults(gpu_builder *builder, bool writes)
{
    return add_binding(builder, (gpu_binding){.slot = GPU_FAULT_SLOT,
                                              .writes = writes,
                                              .types = AS_UINT,
                                              .end_byte = sizeof(gpu_fault_record)});
}

void gpu_operand(gpu_builder *builder, const char *name, const nn_view *view, unsigned accesses)
{
    int32_t binding = gpu_bind(builder, view, accesses);
    gpu_phrase offset = gpu_word(builder, view->offset);
    gpu_phrase place = gpu_format("@b%d, %s + at", binding, offset.text);
    const char *type = gpu_type_name(view->dtype);
    const char *dtype = gpu_dtype_name(view->dtype);
    if (accesses & GPU_LOAD)
        gpu_print(builder, "%s $load_%s(int at) { return load_%s(%s); }\n", type, name, dtype,
                  place.text);
    if (accesses & GPU_STORE)
        gpu_print(builder, "void $store_%s(int at, %s value) { store_%s(%s, value); }\n", name,
                  type, dtype, place.text);
    if (accesses & GPU_LOAD4)
        gpu_print(builder, "vec4 $load4_%s(int at) { return load4_%s(%s); }\n", name, dtype,
                  place.text);
    if (accesses & GPU_STORE4)
        gpu_print(builder, "void $store4_%s(int at, vec4 value) { store4_%s(%s, value); }\n", name,
                  dtype, place.text);
    if (accesses & GPU_RAW) {
        gpu_define(builder, gpu_format("%s_buffer", name).text, gpu_format("@b%d", binding).text);
        gpu_define(builder, gpu_format("%s_offset", name).text, offset.text);
    }
}

void gpu_use_faults(gpu_builder *builder, nn_dtype dtype)
{
    gpu_define(builder, "fault_record", gpu_format("@b%d", gpu_bind_faults(builder, true)).text);
    gpu_define(builder, "FAULT_INDEX", gpu_type_name(dtype));
    gpu_define(builder, "FAULT_BITS", gpu_format("%s_bits", gpu_type_name(dtype)).text);
    gpu_argument(builder, "fault_tag", builder->launch->tag);
    gpu_paste(builder, gpu_fault_source);
}

void gpu_use_lanes(gpu_builder *builder)
{
    builder->part.shuffles = builder->traits->subgroup_size > 0;
    gpu_use_shared(builder, builder->part.threads);
    gpu_paste(builder, gpu_lanes_source);
}

// ---- Addresses ----------------------------------------------------------------------------------

static bool can_join(const nn_view *const *views, int32_t count, int32_t outer, int32_t inner)
{
    for (int32_t i = 0; i < count; i++)
        if (views[i]->strides[outer] != views[i]->strides[inner] * views[i]->sizes[inner])
            return false;
    return true;
}

gpu_coordinates gpu_join_axes(const int64_t *sizes, const nn_view *const *views, int32_t view_count,
                              gpu_indexing indexing)
{
    gpu_coordinates joined = {0};
    for (int32_t index = 0; index < indexing.count; index++) {
        int32_t first = joined.count;
        for (int32_t i = 0; i < indexing.indices[index].count; i++) {
            int32_t axis = indexing.indices[index].axes[i];
            if (sizes[axis] == 1)
                continue;
            if (joined.count == first ||
                !can_join(views, view_count, joined.at[joined.count - 1].axis, axis))
                joined.at[joined.count++].size = 1;
            joined.at[joined.count - 1].index = index;
            joined.at[joined.count - 1].axis = axis;
            joined.at[joined.count - 1].size *= sizes[axis];
        }
    }
    return joined;
}

void gpu_print_indices(gpu_builder *builder, gpu_indexing indexing)
{
    for (int32_t index = 0; index < indexing.count; index++)
        gpu_print(builder, "%sint index%d", index ? ", " : "", index);
}

void gpu_print_coordinates(gpu_builder *builder, const gpu_coordinates *coordinates)
{
    for (int32_t i = coordinates->count - 1; i >= 0; i--) {
        int32_t index = coordinates->at[i].index;
        gpu_print(builder, "    int coordinate%d = index%d;\n", i, index);
        if (i == 0 || coordinates->at[i - 1].index != index)
            continue;
        gpu_print(builder, "    index%d = quotient(index%d, %s);\n", index, index,
                  gpu_reciprocal(builder, coordinates->at[i].size).text);
        gpu_print(builder, "    coordinate%d -= index%d * %s;\n", i, index,
                  gpu_word(builder, coordinates->at[i].size).text);
    }
}

void gpu_print_strides(gpu_builder *builder, const gpu_coordinates *coordinates,
                       const nn_view *view, nn_dtype type)
{
    for (int32_t i = 0; i < coordinates->count; i++) {
        nn_number stride = {.integer = view->strides[coordinates->at[i].axis]};
        if (stride.integer != 0)
            gpu_print(builder, " + %s(coordinate%d)", gpu_type_name(type), i);
        if (stride.integer != 0 && stride.integer != 1)
            gpu_print(builder, " * %s", gpu_number(builder, type, stride).text);
    }
}

void gpu_address(gpu_builder *builder, const char *name, const nn_view *view, gpu_indexing indexing)
{
    gpu_coordinates coordinates = gpu_join_axes(view->sizes, &view, 1, indexing);
    gpu_print(builder, "int $%s(", name);
    gpu_print_indices(builder, indexing);
    gpu_paste(builder, ")\n{\n");
    gpu_print_coordinates(builder, &coordinates);
    gpu_paste(builder, "    return 0");
    gpu_print_strides(builder, &coordinates, view, NN_I32);
    gpu_paste(builder, ";\n}\n");
}
