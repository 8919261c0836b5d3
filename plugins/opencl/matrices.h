// Subgroups and matrix units, which OpenCL reaches only through vendors' extensions.
#ifndef OPENCL_MATRICES_H
#define OPENCL_MATRICES_H

#include "device.h"

// Completes the description's traits.
void opencl_find_matrix_units(cl_device_id id, const char *extensions,
                              gpu_description *description);

#endif
