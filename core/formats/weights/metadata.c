// The version and the JSON values that our files keep in their metadata.
#include "formats/weights/weights.h"

#include <stdlib.h>
#include <string.h>

void format_stamp(nn_arrays *arrays)
{
    nn_arrays_set_metadata(arrays, "format", "pt");
    nn_arrays_set_metadata(arrays, FORMAT_KEY, FORMAT_VERSION);
}

bool format_check_version(const reporter *to, const char *version)
{
    return !version || (strlen(version) == 1 && *version >= '1' && *version <= *FORMAT_VERSION) ||
           FAIL(to, NN_ERROR_UNSUPPORTED,
                "has format %.20s, and nngrad %s reads formats 1 to " FORMAT_VERSION
                ": use a newer nngrad",
                version, nn_version());
}

bool format_check(nn_arrays *arrays, const char *key, const char *what)
{
    const char *version = nn_arrays_metadata(arrays, FORMAT_KEY);
    if (!format_check_version(&arrays->to, version))
        return false;
    if (!version || !nn_arrays_metadata(arrays, key))
        return BAD_FILE(&arrays->to, "holds arrays, but is no nngrad %s: its metadata lacks \"%s\"",
                        what, version ? key : FORMAT_KEY);
    return true;
}

bool check_safetensors_path(nn_context *nn, const char *path)
{
    reporter to = {.nn = nn, .subject = path};
    return !path || !(has_suffix(path, ".npy") || has_suffix(path, ".npz")) ||
           BAD_ARGUMENT(&to, "NumPy's formats hold no metadata: end the name in .safetensors");
}

void metadata_set_json(nn_arrays *arrays, const char *key, json_t *value)
{
    if (!arrays) {
        json_decref(value);
        return;
    }
    char *text = dump_json(&arrays->to, value);
    nn_arrays_set_metadata(arrays, key, text);
    free(text);
}

json_t *metadata_json(nn_arrays *arrays, const char *key)
{
    const char *text = nn_arrays_metadata(arrays, key);
    if (text)
        return parse_json(&arrays->to, span_of(text), key);
    report(&arrays->to, NN_ERROR_FORMAT, "its metadata lacks \"%s\"", key);
    return NULL;
}
