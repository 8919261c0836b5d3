// Finds the OpenCL devices, and reads their limits.
#include "device.h"
#include "dialect_sources.h"
#include "matrices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_BUFFERS 32 // their pointers share the kernel's parameter bytes with the words

// Queries of extensions, which older headers lack.
enum {
    QUERY_INTEL_EUS = 0x4254, // to a subslice; cl_intel_device_attribute_query
    QUERY_UUID = 0x106A,      // cl_khr_device_uuid
    QUERY_PCI = 0x410F,       // cl_khr_pci_bus_info
};

#define INTEL 0x8086
#define USUAL_INTEL_EUS 16

const char api_name[] = "opencl";

// Leaves zeros where the driver does not answer.
static bool query(cl_device_id id, cl_device_info name, void *value, size_t size)
{
    if (clGetDeviceInfo(id, name, size, value, NULL) == CL_SUCCESS)
        return true;
    memset(value, 0, size);
    return false;
}

// Numbers of 32 and 64 bits alike; both host and device are little-endian.
static int64_t number(cl_device_id id, cl_device_info name)
{
    int64_t value = 0;
    query(id, name, &value, sizeof value);
    return value;
}

// Intel's own driver counts execution units. What matches another vendor's multiprocessor, with its
// local memory, is a subslice of them.
static int32_t count_units(cl_device_id id, const char *extensions)
{
    int64_t units = number(id, CL_DEVICE_MAX_COMPUTE_UNITS);
    int64_t together = 1;
    if (number(id, CL_DEVICE_VENDOR_ID) == INTEL && strstr(extensions, "cl_intel_subgroups")) {
        bool tells = strstr(extensions, "cl_intel_device_attribute_query");
        int64_t told = tells ? number(id, QUERY_INTEL_EUS) : 0;
        together = told > 0 ? told : USUAL_INTEL_EUS;
    }
    return (int32_t)((units + together - 1) / together);
}

static void read_traits(cl_device_id id, const char *extensions, gpu_description *description)
{
    char profile[32];
    size_t item_sizes[8] = {0};
    query(id, CL_DEVICE_PROFILE, profile, sizeof profile);
    query(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, item_sizes, sizeof item_sizes);
    int64_t threads = number(id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    int64_t shared = number(id, CL_DEVICE_LOCAL_MEM_SIZE);

    gpu_traits *traits = &description->traits;
    *traits = (gpu_traits){
        .dialect = gpu_dialect_source,
        .compute_units = count_units(id, extensions),
        .max_threads =
            (int32_t)(threads < (int64_t)item_sizes[0] ? threads : (int64_t)item_sizes[0]),
        .shared_bytes = (int32_t)(shared < INT32_MAX ? shared : INT32_MAX),
        .max_buffers = MAX_BUFFERS,
        .max_words = (int32_t)(number(id, CL_DEVICE_MAX_PARAMETER_SIZE) / 4) - 2 * MAX_BUFFERS,
        .max_groups = 1 << 22, // the count of threads stays within 32 bits
        .max_buffer_bytes = number(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        .f64 = strstr(extensions, "cl_khr_fp64"),
        .i64 = strcmp(profile, "FULL_PROFILE") == 0 || strstr(extensions, "cles_khr_int64"),
        .narrow_storage = true,
        .math_library = true,
        .faithful = strstr(extensions, "cl_nv_device_attribute_query"),
        .rounds_correctly =
            number(id, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT,
    };
    opencl_find_matrix_units(id, extensions, description);
}

static void describe(cl_platform_id platform, cl_device_id id, gpu_description *description)
{
    char extensions[16384];
    char platform_name[128] = "";
    char version[128];
    query(id, CL_DEVICE_EXTENSIONS, extensions, sizeof extensions);
    query(id, CL_DRIVER_VERSION, version, sizeof version);
    query(id, CL_DEVICE_NAME, description->name, sizeof description->name);
    clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof platform_name, platform_name, NULL);
    (void)snprintf(description->driver, sizeof description->driver, "%s %s", platform_name,
                   version);
    query(id, CL_DEVICE_VERSION, version, sizeof version);
    (void)sscanf(version, "OpenCL %15s", description->api_version);

    read_traits(id, extensions, description);
    description->handle = id;
    description->software = number(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
    description->vendor = (uint32_t)number(id, CL_DEVICE_VENDOR_ID);
    description->memory_bytes = number(id, CL_DEVICE_GLOBAL_MEM_SIZE);
    description->discrete = !description->software && !number(id, CL_DEVICE_HOST_UNIFIED_MEMORY);
    description->ample =
        description->discrete && description->traits.compute_units >= GPU_AMPLE_UNITS;

    cl_uint pci[4];
    if (strstr(extensions, "cl_khr_pci_bus_info") && query(id, QUERY_PCI, pci, sizeof pci))
        gpu_set_pci_address(description, pci[0], pci[1], pci[2], pci[3]);
    if (strstr(extensions, "cl_khr_device_uuid"))
        query(id, QUERY_UUID, description->uuid, sizeof description->uuid);
}

static bool usable(cl_device_id id, const gpu_description *description)
{
    const gpu_traits *traits = &description->traits;
    return number(id, CL_DEVICE_AVAILABLE) && number(id, CL_DEVICE_COMPILER_AVAILABLE) &&
           number(id, CL_DEVICE_ENDIAN_LITTLE) && strcmp(description->api_version, "1.2") >= 0 &&
           traits->max_threads >= 64 && traits->shared_bytes >= 16384 && traits->max_words >= 192;
}

static void add_devices(cl_platform_id platform, gpu_device_list *list)
{
    cl_device_id ids[GPU_MAX_DEVICES];
    cl_uint count = 0;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, GPU_MAX_DEVICES, ids, &count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < count && i < GPU_MAX_DEVICES && list->count < GPU_MAX_DEVICES; i++) {
        gpu_description description = {0};
        describe(platform, ids[i], &description);
        if (usable(ids[i], &description))
            list->devices[list->count++] = description;
    }
}

// Khronos's loader cuts this list of drivers up where it lies in the environment, and other
// processes, such as our compilers, would then inherit only the first.
static cl_uint find_platforms(cl_platform_id *platforms)
{
    char *drivers = getenv("OCL_ICD_FILENAMES");
    size_t length = drivers ? strlen(drivers) : 0;
    cl_uint count = 0;
    cl_int code = clGetPlatformIDs(MAX_PLATFORMS, platforms, &count);
    for (size_t i = 0; i < length; i++)
        if (!drivers[i])
            drivers[i] = ':';
    if (code != CL_SUCCESS)
        return 0;
    return count < MAX_PLATFORMS ? count : MAX_PLATFORMS;
}

static bool has_idle_rusticl(void)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    for (cl_uint i = find_platforms(platforms); i-- > 0;) {
        char name[128] = "";
        cl_uint devices = 0;
        clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name - 1, name, NULL);
        clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_GPU, 0, NULL, &devices);
        if (strcasestr(name, "rusticl") && !devices)
            return true;
    }
    return false;
}

// Why a GPU may be missing from the list.
static void explain(gpu_text *message)
{
    gpu_explain_permissions(message, "/dev");
    if (has_idle_rusticl())
        text_add(message, " Mesa's Rusticl is installed, but shows only the GPUs whose driver "
                          "RUSTICL_ENABLE names: set it to radeonsi (AMD), iris (Intel) or "
                          "panfrost (Mali).");
    if (gpu_library_exists("libnvidia-opencl.so.1"))
        text_add(message, " NVIDIA's OpenCL driver is installed, but the loader has no ICD file "
                          "for it: write the line libnvidia-opencl.so.1 to nvidia.icd in "
                          "/etc/OpenCL/vendors, or in a folder that OCL_ICD_VENDORS names.");
}

nn_status api_list(const nn_host *host, gpu_device_list *list)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = find_platforms(platforms);
    for (cl_uint i = 0; i < count; i++)
        add_devices(platforms[i], list);
    return gpu_check_list(
        host, list, explain,
        count ? "no OpenCL driver has a usable device (1.2 or later)." : "no OpenCL driver found.",
        "Install your GPU's (nvidia-opencl-icd, intel-opencl-icd, "
        "mesa-opencl-icd with RUSTICL_ENABLE set), or pocl-opencl-icd for the CPU.");
}
