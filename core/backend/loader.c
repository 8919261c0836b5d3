// Where plugin files are, and how one is loaded.
#include "backend/loader.h"

#include "backend/contract.h"
#include "base/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The library or program that holds the core, with links resolved; "" if that is unknown.
static char own_path[PATH_MAX];

// Runs at load time, because the dynamic linker's name for the file may be relative to a working
// directory that the program leaves later.
static __attribute__((constructor)) void find_own_path(void)
{
    Dl_info info;
    struct link_map *map = NULL;
    if (!dladdr1(own_path, &info, (void **)&map, RTLD_DL_LINKMAP) ||
        !realpath(*map->l_name ? map->l_name : "/proc/self/exe", own_path))
        own_path[0] = '\0';
}

static bool add_folder(region *texts, text_list *folders, const char *folder)
{
    return folder && LIST_PUSH(texts->memory, *folders, folder);
}

// An empty entry does not mean the working directory, as it would in PATH.
static bool add_path(region *texts, text_list *folders, const char *path)
{
    for (const char *entry = path; entry && *entry;) {
        int length = (int)strcspn(entry, ":");
        if (length && !add_folder(texts, folders, text_format(texts, "%.*s", length, entry)))
            return false;
        entry += length + (entry[length] == ':');
    }
    return true;
}

bool loader_find_folders(region *texts, text_list *folders)
{
    if (!add_path(texts, folders, secure_getenv("NN_PLUGIN_PATH")))
        return false;
    const char *slash = strrchr(own_path, '/');
    if (slash && !add_folder(texts, folders,
                             text_format(texts, "%.*s/nngrad", (int)(slash - own_path), own_path)))
        return false;
    // A core that was linked statically is not where it was installed.
    bool shared = slash && strstr(slash, "/libnngrad.so");
    return shared || add_path(texts, folders, NN_INSTALLED_PLUGINS);
}

// The dynamic linker maps a file that was cut short, and then dies of SIGBUS.
static bool is_cut_short(int file, off_t size)
{
    ElfW(Ehdr) header;
    if (pread(file, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(ElfW(Phdr)))
        return false; // dlopen has its own words for these
    for (size_t i = 0; i < header.e_phnum; i++) {
        ElfW(Phdr) segment;
        off_t offset = (off_t)(header.e_phoff + i * sizeof segment);
        if (pread(file, &segment, sizeof segment, offset) != sizeof segment ||
            segment.p_offset + segment.p_filesz > (uint64_t)size)
            return true;
    }
    return false;
}

static bool check_file(const char *path, error_state *why)
{
    struct stat status;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0 || fstat(file, &status) != 0)
        error_set(why, NN_ERROR_BACKEND, "%s", strerror(errno));
    else if (!S_ISREG(status.st_mode))
        error_set(why, NN_ERROR_BACKEND, "it is not a file");
    else if (is_cut_short(file, status.st_size))
        error_set(why, NN_ERROR_BACKEND, "the file is cut short");
    if (file >= 0)
        close(file);
    return why->code == NN_OK;
}

static void explain_dlopen_failure(const char *path, error_state *why)
{
    static const char *const packages[][2] = {
        {"libvulkan.so", "the Vulkan loader (Debian: libvulkan1)"},
        {"libOpenCL.so", "the OpenCL loader (Debian: ocl-icd-libopencl1)"},
        {"libhwloc.so", "hwloc (Debian: libhwloc15)"},
        {"libsleef.so", "SLEEF (Debian: libsleef3)"},
    };
    const char *reason = dlerror();
    size_t length = strlen(path);
    if (strncmp(reason, path, length) == 0 && strncmp(reason + length, ": ", 2) == 0)
        reason += length + 2;
    for (int32_t i = 0; i < COUNT_OF(packages); i++) {
        if (strncmp(reason, packages[i][0], strlen(packages[i][0])) == 0)
            error_set(why, NN_ERROR_BACKEND, "%s; install %s", reason, packages[i][1]);
    }
    error_set(why, NN_ERROR_BACKEND, "%s", reason);
}

bool loader_load(const char *path, nn_plugin *table, error_state *why)
{
    if (!check_file(path, why))
        return false;
    // Never closed: GPU drivers leave threads and exit handlers behind.
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        explain_dlopen_failure(path, why);
        return false;
    }
    const nn_plugin *(*entry)(void) = NULL;
    void *symbol = dlsym(library, "nn_plugin_entry");
    memcpy((void *)&entry, (void *)&symbol, sizeof entry);
    if (entry)
        return contract_read_table(table, entry(), why);
    error_set(why, NN_ERROR_BACKEND, "it is not a plugin: it does not export nn_plugin_entry");
    return false;
}
