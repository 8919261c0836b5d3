// Subgroups and matrix units, which OpenCL reaches only through vendors' extensions.
#include "matrices.h"

#include "dialect_sources.h"
#include "hopper/hopper.h"

#include <string.h>

// Queries of extensions, which older headers lack.
enum {
    QUERY_NVIDIA_MAJOR = 0x4000,    // cl_nv_device_attribute_query
    QUERY_NVIDIA_SUBGROUP = 0x4003, // likewise
    QUERY_INTEL_SUBGROUPS = 0x4108  // cl_intel_required_subgroup_size
};

#define FIRST_MATRIX_GENERATION 8 // the compute capability with bf16 in mma.sync
#define HOPPER_GENERATION 9       // later ones have other instructions
#define AMD_REGISTERS 256         // in every generation of GCN and RDNA
#define MAX_SUBGROUP_SIZES 16
#define HALVES (1U << NN_BF16 | 1U << NN_F16)

static int32_t number(cl_device_id id, cl_device_info name)
{
    cl_uint value = 0;
    return clGetDeviceInfo(id, name, sizeof value, &value, NULL) == CL_SUCCESS ? (int32_t)value : 0;
}

static void find_nvidia_units(cl_device_id id, gpu_traits *traits)
{
    traits->roomy = true;
    traits->subgroup_size = number(id, QUERY_NVIDIA_SUBGROUP);
    traits->matrix_dialect = gpu_matrices_source;
    traits->budgets_registers = true;
    traits->shortcuts = number(id, QUERY_NVIDIA_MAJOR) >= FIRST_MATRIX_GENERATION;
    traits->register_dialect = gpu_registers_source;
    if (number(id, QUERY_NVIDIA_MAJOR) >= FIRST_MATRIX_GENERATION)
        gpu_offer_fragment(traits, (gpu_fragment){16, 16, 16}, HALVES);
    if (number(id, QUERY_NVIDIA_MAJOR) == HOPPER_GENERATION) {
        traits->product_engine = &hopper_products;
        traits->attention_engine = &hopper_attention;
    }
}

// The extension works only in the narrowest subgroup, of 8 or 16 lanes. Each has one column.
static void find_intel_units(cl_device_id id, gpu_traits *traits)
{
    size_t sizes[MAX_SUBGROUP_SIZES];
    size_t bytes = 0;
    if (clGetDeviceInfo(id, QUERY_INTEL_SUBGROUPS, sizeof sizes, sizes, &bytes) != CL_SUCCESS)
        return;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < bytes / sizeof *sizes; i++)
        least = sizes[i] < least ? sizes[i] : least;
    if (least != 8 && least != 16)
        return;
    traits->subgroup_size = (int32_t)least;
    traits->matrix_dialect = gpu_intel_matrices_source;
    gpu_offer_fragment(traits, (gpu_fragment){8, (int32_t)least, 16}, HALVES);
}

void opencl_find_matrix_units(cl_device_id id, const char *extensions, gpu_description *description)
{
    description->no_matrix_units =
        "OpenCL reaches them only on NVIDIA's Ampere and later, and Intel's XMX";
    if (strstr(extensions, "cl_nv_device_attribute_query"))
        find_nvidia_units(id, &description->traits);
    else if (strstr(extensions, "cl_intel_subgroup_matrix_multiply_accumulate"))
        find_intel_units(id, &description->traits);
    else if (strstr(extensions, "cl_amd_device_attribute_query"))
        description->traits.registers = AMD_REGISTERS;
}
