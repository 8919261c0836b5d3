// Descriptions of devices, and what to tell a user who has none.
#include "runtime/devices.h"

#include "kernels/engine.h"

#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Kernels number a buffer's elements in 32 bits.
#define MAX_BUFFER_BYTES ((INT64_C(1) << 32) - 256)

// The least that Vulkan promises of a device.
static const gpu_traits minimum = {.max_threads = 128,
                                   .shared_bytes = 16384,
                                   .max_buffers = 4,
                                   .max_words = 192,
                                   .max_groups = 65535,
                                   .max_buffer_bytes = 128 << 20};

static const struct {
    uint32_t number;
    const char *name;
} vendors[] = {{0x1002, "AMD"},      {0x1010, "Imagination"}, {0x106b, "Apple"}, {0x10de, "NVIDIA"},
               {0x13b5, "Arm"},      {0x14e4, "Broadcom"},    {0x8086, "Intel"}, {0x10005, "Mesa"},
               {0x5143, "Qualcomm"}, {0x10006, "PoCL"}};

nn_status gpu_fail(const nn_host *host, nn_status status, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    host->fail(host->self, status, message);
    return status;
}

nn_status gpu_out_of_memory(const nn_host *host)
{
    return gpu_fail(host, NN_ERROR_MEMORY, "out of host memory");
}

void gpu_set_pci_address(gpu_description *description, uint32_t domain, uint32_t bus,
                         uint32_t device, uint32_t function)
{
    (void)snprintf(description->pci_address, sizeof description->pci_address, "%04x:%02x:%02x.%x",
                   domain & 0xffffU, bus & 0xffU, device & 0xffU, function & 0xfU);
}

gpu_digest gpu_device_digest(const gpu_description *description)
{
    const char *parts[] = {NN_VERSION, description->name, description->driver,
                           description->api_version};
    gpu_digest digest = {0};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        digest = gpu_digest_add(digest, parts[i], strlen(parts[i]));
    return digest;
}

#define LOWER(field, bound) ((field) = (field) < (bound) ? (field) : (bound))

nn_status gpu_settle_traits(const nn_host *host, gpu_description *description)
{
    gpu_traits *traits = &description->traits;
    LOWER(traits->max_buffers, GPU_MAX_BUFFERS);
    LOWER(traits->max_words, GPU_MAX_WORDS);
    LOWER(traits->max_groups, INT32_MAX);
    LOWER(traits->max_buffer_bytes, MAX_BUFFER_BYTES);
    if (description->software) {
        traits->compute_units = GPU_SOFTWARE_UNITS;
        traits->roomy = true;
    }

    const char *tile = getenv("NN_GPU_TILE");
    char *end = NULL;
    long number = tile ? strtol(tile, &end, 10) : 0;
    if (tile && (*end || number < 0 || number > INT32_MAX))
        return gpu_fail(host, NN_ERROR_ARGUMENT, "NN_GPU_TILE=%s: use a tile's number", tile);
    traits->forced_tile = (int32_t)number;

    const char *limits = getenv("NN_GPU_LIMITS");
    bool as_hardware = limits && strcmp(limits, "hardware") == 0;
    traits->software = description->software && !as_hardware;
    if (!limits || !*limits || as_hardware)
        return NN_OK;
    if (strcmp(limits, "minimum") != 0)
        return gpu_fail(host, NN_ERROR_ARGUMENT, "NN_GPU_LIMITS=%s: use minimum or hardware",
                        limits);
    LOWER(traits->max_threads, minimum.max_threads);
    LOWER(traits->shared_bytes, minimum.shared_bytes);
    LOWER(traits->max_buffers, minimum.max_buffers);
    LOWER(traits->max_words, minimum.max_words);
    LOWER(traits->max_groups, minimum.max_groups);
    LOWER(traits->max_buffer_bytes, minimum.max_buffer_bytes);
    traits->f64 = traits->i64 = traits->narrow_storage = false;
    traits->subgroup_size = 0;
    traits->matrix_dtypes = 0;
    gpu_drop_engines(traits);
    description->no_matrix_units = "NN_GPU_LIMITS is set";
    return NN_OK;
}

static void add_string(gpu_text *json, const char *key, const char *value)
{
    text_add(json, "\"%s\": \"", key);
    for (const unsigned char *at = (const unsigned char *)value; *at; at++)
        text_add(json, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    text_add(json, "\", ");
}

static void add_features(gpu_text *json, const gpu_description *device)
{
    const gpu_traits *traits = &device->traits;
    bool bf16 = traits->matrix_dtypes & (1U << NN_BF16);
    bool f16 = traits->matrix_dtypes & (1U << NN_F16);
    if (bf16 || f16)
        text_add(json, "\"matrix_units\": \"%s\", ", !f16 ? "bf16" : bf16 ? "bf16, f16" : "f16");
    else
        text_add(json, "\"matrix_units\": \"off: %s\", ", device->no_matrix_units);
    if (device->matrix_build)
        add_string(json, "matrix_units_built", device->matrix_build);
    if (traits->product_engine)
        add_string(json, "engine", traits->product_engine->name);
    text_add(json, "\"f64\": %s, \"i64\": %s, \"narrow_storage\": %s, ",
             traits->f64 ? "true" : "false", traits->i64 ? "true" : "false",
             traits->narrow_storage ? "true" : "false");
    text_add(json, "\"compute_units\": %d, \"max_threads\": %d, \"subgroup_size\": %d, ",
             traits->compute_units, traits->max_threads, traits->subgroup_size);
    text_add(json, "\"shared_bytes\": %d, \"max_buffer_bytes\": %" PRId64, traits->shared_bytes,
             traits->max_buffer_bytes);
}

void gpu_add_details(gpu_text *json, const gpu_description *device)
{
    char vendor[16];
    (void)snprintf(vendor, sizeof vendor, "0x%04x", device->vendor);
    const char *name = vendor;
    for (size_t i = 0; i < sizeof vendors / sizeof *vendors; i++)
        name = vendors[i].number == device->vendor ? vendors[i].name : name;

    add_string(json, "vendor", name);
    add_string(json, "driver", device->driver);
    add_string(json, "api_version", device->api_version);
    if (*device->pci_address)
        add_string(json, "pci_address", device->pci_address);
    add_string(json, "checks",
               *device->checks ? device->checks : "not looked at; see nnprobe --test");
    add_features(json, device);
}

// Some drivers give all their cards one UUID, but none lists a card twice: so the UUID is followed
// by how often this driver has shown it before.
static void add_card(gpu_text *card, const gpu_device_list *list, int32_t index)
{
    static const uint8_t unknown[GPU_UUID_BYTES];
    const gpu_description *device = &list->devices[index];
    text_add(card, "%s", device->pci_address);
    if (*device->pci_address || device->software ||
        memcmp(device->uuid, unknown, sizeof unknown) == 0)
        return;
    int earlier = 0;
    for (const gpu_description *other = list->devices; other < device; other++)
        earlier += memcmp(other->uuid, device->uuid, sizeof unknown) == 0 &&
                   strcmp(other->driver, device->driver) == 0;
    for (int i = 0; i < GPU_UUID_BYTES; i++)
        text_add(card, "%02x", device->uuid[i]);
    text_add(card, "/%d", earlier);
}

nn_status gpu_report_devices(const nn_host *host, const gpu_device_list *list)
{
    bool failed = false;
    for (int32_t i = 0; i < list->count && !failed; i++) {
        const gpu_description *device = &list->devices[i];
        gpu_text details = {0};
        gpu_text card = {0};
        text_add(&details, "{");
        gpu_add_details(&details, device);
        text_add(&details, "}");
        add_card(&card, list, i);
        nn_device_entry entry = {
            .size = sizeof entry,
            .name = device->name,
            .kind = device->software ? NN_DEVICE_SOFTWARE : NN_DEVICE_GPU,
            .discrete = device->discrete,
            .memory_bytes = device->memory_bytes,
            .card = card.length ? card.bytes : NULL,
            .details = details.bytes,
            .dtypes = device->dtypes,
            .may_be_slow = !device->software && !device->ample,
            .product_grade = __builtin_popcount(device->traits.matrix_dtypes) +
                             (device->traits.product_engine != NULL),
        };
        failed = details.failed || card.failed;
        if (!failed)
            host->add_device(host->self, &entry);
        text_free(&details);
        text_free(&card);
    }
    return failed ? gpu_out_of_memory(host) : NN_OK;
}

nn_status gpu_check_list(const nn_host *host, const gpu_device_list *list,
                         void (*explain)(gpu_text *message), const char *absence,
                         const char *remedy)
{
    for (int32_t i = 0; i < list->count; i++)
        if (!list->devices[i].software)
            return NN_OK;
    gpu_text reasons = {0};
    explain(&reasons);
    const char *advice = reasons.length ? reasons.bytes + 1 : remedy;
    nn_status status = NN_OK;
    if (!list->count)
        status = gpu_fail(host, NN_ERROR_BACKEND, "%s %s", absence, advice);
    else if (reasons.length)
        host->log(host->self, NN_LOG_WARNING, advice);
    text_free(&reasons);
    return status;
}

void gpu_explain_permissions(gpu_text *message, const char *root)
{
    char pattern[PATH_MAX];
    (void)snprintf(pattern, sizeof pattern, "%s/{dri/renderD*,kfd,nvidiactl,nvidia[0-9]*}", root);
    glob_t nodes;
    if (glob(pattern, GLOB_BRACE, NULL, &nodes) != 0)
        return;
    for (size_t i = 0; i < nodes.gl_pathc; i++) {
        if (access(nodes.gl_pathv[i], R_OK | W_OK) != 0 && errno == EACCES) {
            text_add(message,
                     " No permission to open %s: join the group that owns it (usually render or "
                     "video), and log in again.",
                     nodes.gl_pathv[i]);
            break;
        }
    }
    globfree(&nodes);
}

bool gpu_library_exists(const char *name)
{
    // It stays loaded: drivers do not survive being unloaded.
    return dlopen(name, RTLD_LAZY | RTLD_LOCAL) != NULL;
}
