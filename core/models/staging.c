// A model's or an adapter's folder, which appears only once all its files are on the disk.
#include "models/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_ATTEMPTS = 1000 };

static const char *const companions[] = {"tokenizer.json",
                                         "tokenizer_config.json",
                                         "special_tokens_map.json",
                                         "added_tokens.json",
                                         "tokenizer.model",
                                         "sentencepiece.bpe.model",
                                         "vocab.json",
                                         "vocab.txt",
                                         "merges.txt",
                                         "chat_template.jinja",
                                         "chat_template.json",
                                         "generation_config.json",
                                         "preprocessor_config.json"};

// ---- Beginning ----------------------------------------------------------------------------------

static bool are_one_folder(const char *first, const char *second)
{
    struct stat a;
    struct stat b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

// transformers would take a folder with both a model and an adapter for the adapter.
static bool check_target(const staging *stage, const char *base, bool is_adapter)
{
    const char *target = stage->target;
    bool has_weights = folder_has(target, WEIGHTS_FILE) || folder_has(target, INDEX_FILE);
    const char *obstacle = NULL;
    if (!is_folder(target))
        obstacle = "is a file, but the result is a folder";
    else if (are_one_folder(target, base))
        obstacle = "is the folder of the base model, which would be lost";
    else if (is_adapter && has_weights)
        obstacle = "holds a whole model, which an adapter does not replace";
    else if (!is_adapter && folder_has(target, ADAPTER_CONFIG_FILE))
        obstacle = "holds an adapter, which a whole model does not replace";
    else if (!has_weights && folder_has(target, CONFIG_FILE))
        obstacle = "holds a " CONFIG_FILE " that is no earlier result's";
    return !obstacle || FAIL(&stage->to, NN_ERROR_FILE, "%s: choose another name", obstacle);
}

static bool make_hidden_folder(staging *stage)
{
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        short_text name = format_short(".nngrad-%ld-%d.tmp", (long)getpid(), attempt);
        char *path = stage->target_exists ? path_inside(&stage->to, stage->target, name.text)
                                          : path_beside(&stage->to, stage->target, name.text);
        if (path && mkdir(path, 0777) == 0) {
            stage->hidden = path;
            return true;
        }
        free(path);
        if (errno != EEXIST)
            break;
    }
    return FAIL_SYSTEM(&stage->to, "write it");
}

bool staging_begin(const nn_pretrained *model, const char *path, bool is_adapter, staging *stage)
{
    *stage = (staging){.to = {.nn = model->to.nn, .subject = path}};
    stage->target = copy_text(&stage->to, path);
    if (!stage->target)
        return false;
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/'; end--)
        stage->target[end - 1] = '\0';
    struct stat status;
    stage->target_exists = lstat(stage->target, &status) == 0;
    if (!stage->target_exists && errno != ENOENT)
        return FAIL_SYSTEM(&stage->to, "write it");
    return (!stage->target_exists || check_target(stage, model->folder, is_adapter)) &&
           make_hidden_folder(stage);
}

// ---- Files --------------------------------------------------------------------------------------

// A failure names the folder that the caller knows, not the hidden one.
static bool open_file(staging *stage, const char *name, output *file)
{
    char *path = path_inside(&stage->to, stage->hidden, name);
    names_add(&stage->to, &stage->files, span_of(name));
    bool opened = output_open(stage->to.nn, path, file);
    file->to.subject = stage->to.subject;
    free(path);
    return opened;
}

void stage_json(staging *stage, const char *name, json_t *value)
{
    locale_t callers = uselocale(c_locale());
    char *text = value ? json_dumps(value, JSON_INDENT(2)) : NULL;
    uselocale(callers);
    if (!text)
        report(&stage->to, NN_ERROR_MEMORY, "out of memory, or a name is not UTF-8");
    output file;
    if (open_file(stage, name, &file))
        output_print(&file, "%s\n", text);
    output_close(&file);
    free(text);
    json_decref(value);
}

void stage_arrays(staging *stage, const char *name, nn_arrays *arrays)
{
    nn_arrays_set_metadata(arrays, "format", "pt"); // Hugging Face's loaders ask for this
    output file;
    if (open_file(stage, name, &file))
        safetensors_write(arrays, 0, nn_arrays_count(arrays), &file);
    output_close(&file);
}

static void stage_copy(staging *stage, const char *name, const char *folder)
{
    char *path = path_inside(&stage->to, folder, name);
    spool source;
    if (path &&
        spool_open_loaded(&(reporter){.nn = stage->to.nn, .subject = path}, path, &source)) {
        output file;
        if (open_file(stage, name, &file))
            output_write(&file, source.memory, source.bytes);
        output_close(&file);
        spool_close(&source);
    }
    free(path);
}

void stage_companions(staging *stage, const char *folder)
{
    for (int32_t i = 0; i < COUNT_OF(companions); i++)
        if (folder_has(folder, companions[i]))
            stage_copy(stage, companions[i], folder);
}

// ---- Ending -------------------------------------------------------------------------------------

// What an earlier result left, and loaders would take for a part of this one.
static bool is_stale(const staging *stage, const char *name)
{
    bool is_ours = strcmp(name, WEIGHTS_FILE) == 0 || strcmp(name, INDEX_FILE) == 0 ||
                   fnmatch("model-?????"
                           "-of-?????.safetensors",
                           name, 0) == 0 ||
                   span_is_among(span_of(name), companions, COUNT_OF(companions));
    return is_ours && names_find(&stage->files, span_of(name)) < 0;
}

static void move_files(staging *stage, int hidden)
{
    bool replaces =
        folder_has(stage->target, CONFIG_FILE) || folder_has(stage->target, ADAPTER_CONFIG_FILE);
    DIR *target = opendir(stage->target);
    bool good = target != NULL;
    for (int32_t i = 0; good && i < stage->files.count; i++) {
        const char *name = names_at(&stage->files, i);
        good = renameat(hidden, name, dirfd(target), name) == 0;
    }
    for (const struct dirent *entry; good && replaces && (entry = readdir(target));)
        good = !is_stale(stage, entry->d_name) || unlinkat(dirfd(target), entry->d_name, 0) == 0;
    if (!good)
        report_system(&stage->to, "replace it");
    if (target) {
        fsync(dirfd(target));
        closedir(target);
    }
}

static bool move_folder(staging *stage, int hidden)
{
    if (rename(stage->hidden, stage->target) != 0)
        return FAIL_SYSTEM(&stage->to, "write it");
    int parent = openat(hidden, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent >= 0) { // the new name survives a power cut only once its folder is synced
        fsync(parent);
        close(parent);
    }
    return true;
}

nn_status staging_end(staging *stage, bool publish)
{
    int hidden = stage->hidden ? open(stage->hidden, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (stage->hidden && hidden < 0)
        report_system(&stage->to, "write it");
    bool moved = false;
    if (hidden >= 0 && publish && !nn_failed(stage->to.nn)) {
        if (stage->target_exists)
            move_files(stage, hidden);
        else
            moved = move_folder(stage, hidden);
    }
    for (int32_t i = 0; hidden >= 0 && !moved && i < stage->files.count; i++)
        unlinkat(hidden, names_at(&stage->files, i), 0);
    if (hidden >= 0)
        close(hidden);
    if (stage->hidden && !moved)
        rmdir(stage->hidden);
    names_free(&stage->files);
    free(stage->hidden);
    free(stage->target);
    return nn_error_code(stage->to.nn);
}
