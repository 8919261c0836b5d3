// Finding a model's folder, on a path or in the Hugging Face cache, and the weights in it.
#include "models/folder.h"

#include <nngrad/io/pretrained.h>

#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

typedef struct path_text {
    char text[PATH_MAX];
} path_text;

bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

bool folder_has(const char *folder, const char *name)
{
    path_text path = {""};
    append_text(path.text, sizeof path.text, "%s/%s", folder, name);
    return exists(path.text);
}

// ---- The cache ----------------------------------------------------------------------------------

// In huggingface_hub's order.
static path_text cache_folder(void)
{
    static const char *const places[][2] = {{"HF_HUB_CACHE", ""},
                                            {"HUGGINGFACE_HUB_CACHE", ""},
                                            {"HF_HOME", "/hub"},
                                            {"XDG_CACHE_HOME", "/huggingface/hub"},
                                            {"HOME", "/.cache/huggingface/hub"}};
    path_text path = {""};
    const char *home = getenv("HOME");
    for (int32_t i = 0; i < COUNT_OF(places) && !*path.text; i++) {
        const char *value = getenv(places[i][0]);
        bool in_home = value && home && has_prefix(value, "~/");
        if (value && *value)
            append_text(path.text, sizeof path.text, "%s%s%s", in_home ? home : "", value + in_home,
                        places[i][1]);
    }
    return path;
}

// "model" or "org/model", in the characters that the hub allows.
static bool is_hub_name(const char *name)
{
    int slashes = 0;
    for (const char *at = name; *at; at++) {
        bool is_inside = at > name && at[-1] != '/' && at[1];
        if (!is_ascii_letter(*at) && !is_digit(*at) && *at != '_' &&
            !(is_inside && strchr("-./", *at)))
            return false;
        slashes += *at == '/';
    }
    return *name && slashes <= 1;
}

// The snapshot of the main branch.
static bool find_in_cache(const char *name, path_text *found)
{
    if (!is_hub_name(name))
        return false;
    *found = cache_folder();
    int owner = (int)strcspn(name, "/");
    append_text(found->text, sizeof found->text, "/models--%.*s%s%s", owner, name,
                name[owner] ? "--" : "", name[owner] ? name + owner + 1 : "");
    path_text reference = *found;
    append_text(reference.text, sizeof reference.text, "/refs/main");
    FILE *file = fopen(reference.text, "re");
    if (!file)
        return false;
    char commit[65];
    bool named = fscanf(file, "%64[0-9a-zA-Z]", commit) == 1;
    fclose(file);
    if (named)
        append_text(found->text, sizeof found->text, "/snapshots/%s", commit);
    return named && is_folder(found->text);
}

// ---- Folders ------------------------------------------------------------------------------------

static bool holds_a_model(const char *folder)
{
    return folder_has(folder, CONFIG_FILE) || folder_has(folder, ADAPTER_CONFIG_FILE);
}

bool nn_pretrained_recognize(const char *name)
{
    path_text cached;
    if (!name || exists(name))
        return name && holds_a_model(name);
    if (find_in_cache(name, &cached))
        return true;
    const char *slash = strchr(name, '/');
    bool is_file_name = has_suffix(name, ".onnx") || has_suffix(name, ".safetensors");
    return slash && is_hub_name(name) && !is_file_name &&
           !exists(format_short("%.*s", (int)(slash - name), name).text);
}

char *folder_find(nn_context *nn, const char *name)
{
    const reporter *to = &(reporter){.nn = nn, .subject = name};
    path_text cached;
    char *folder = NULL;
    if (is_folder(name) || (!exists(name) && find_in_cache(name, &cached))) {
        folder = realpath(is_folder(name) ? name : cached.text, NULL);
        if (!folder)
            report_system(to, "open it");
    } else if (exists(name)) {
        report(to, NN_ERROR_FILE, "is not a folder: name the one that holds " CONFIG_FILE);
    } else if (is_hub_name(name)) {
        report(to, NN_ERROR_FILE,
               "is no folder, and is not in the Hugging Face cache, %s. If the hub has that name, "
               "run: hf download %s",
               cache_folder().text, name);
    } else {
        report(to, NN_ERROR_FILE, "there is no such folder");
    }
    return folder;
}

void folder_lacks(nn_context *nn, const char *name, const char *file)
{
    const reporter *to = &(reporter){.nn = nn, .subject = name};
    if (is_folder(name))
        report(to, NN_ERROR_FILE, "the folder has no %s", file);
    else
        report(to, NN_ERROR_FILE,
               "the Hugging Face cache lacks its %s. To download it, run: hf download %s", file,
               name);
}

static const char *pickled_weights(const char *folder)
{
    static const char *const pickles[] = {"pytorch_model.bin", "pytorch_model.bin.index.json",
                                          "adapter_model.bin", "pytorch_model.pth", "model.pth"};
    for (int32_t i = 0; i < COUNT_OF(pickles); i++)
        if (folder_has(folder, pickles[i]))
            return pickles[i];
    return NULL;
}

nn_arrays *folder_weights(nn_context *nn, const char *name, const char *folder, bool of_adapter)
{
    const reporter *to = &(reporter){.nn = nn, .subject = name};
    const char *file = of_adapter ? ADAPTER_WEIGHTS_FILE : WEIGHTS_FILE;
    if (!of_adapter && !folder_has(folder, file) && folder_has(folder, INDEX_FILE))
        file = INDEX_FILE;
    if (!folder_has(folder, file) && pickled_weights(folder))
        report(to, NN_ERROR_UNSUPPORTED,
               "has only pickled weights, %s, which need Python to read. Download its %s, or load "
               "it in Python and call save_pretrained, which writes that",
               pickled_weights(folder), file);
    else if (!folder_has(folder, file))
        folder_lacks(nn, name, file);
    char *path = nn_failed(nn) ? NULL : path_inside(to, folder, file);
    nn_arrays *arrays = path ? arrays_read(nn, path) : NULL;
    free(path);
    return arrays;
}
