// Subgroups and matrix units, which OpenCL reaches only through vendors' extensions.
#include "matrices.h"

#include "dialect_sources.h"

#include <string.h>

// Queries of extensions, which older headers lack.
enum {
    QUERY_NVIDIA_MAJOR = 0x4000,   // cl_nv_device_attribute_query
    QUERY_NVIDIA_SUBGROUP = 0x4003 // likewise
};

#define FIRST_MATRIX_GENERATION 8 // the compute capability with bf16 in mma.sync

static int32_t number(cl_device_id id, cl_device_info name)
{
    cl_uint value = 0;
    return clGetDeviceInfo(id, name, sizeof value, &value, NULL) == CL_SUCCESS ? (int32_t)value : 0;
}

void opencl_find_matrix_units(cl_device_id id, const char *extensions, gpu_description *description)
{
    gpu_traits *traits = &description->traits;
    description->no_matrix_units = "OpenCL reaches them only on NVIDIA's Ampere and later";
    if (strstr(extensions, "cl_nv_device_attribute_query")) {
        traits->roomy = true;
        traits->subgroup_size = number(id, QUERY_NVIDIA_SUBGROUP);
        if (number(id, QUERY_NVIDIA_MAJOR) >= FIRST_MATRIX_GENERATION) {
            traits->matrix_dialect = gpu_matrices_source;
            traits->matrix_dtypes = 1U << NN_BF16 | 1U << NN_F16;
            traits->matrix_side = 16;
        }
    }
}
