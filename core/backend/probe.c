// The public list of plugins and devices.
#include "backend/choice.h"

#include <stdlib.h>
#include <string.h>

struct nn_probe {
    error_state error;
    heap memory;
    survey found;
};

static bool add_named_files(survey *found, const char *backend)
{
    request_list requests = {0};
    bool ok = choice_parse(&found->texts, backend, &requests);
    for (int32_t i = 0; ok && i < requests.count; i++)
        ok = !requests.items[i].is_path || survey_add_file(found, requests.items[i].name);
    LIST_FREE(found->texts.memory, requests);
    return ok;
}

static void link_same_cards(const survey *found)
{
    for (int32_t i = 0; i < found->devices.count; i++) {
        nn_device_info *later = &found->devices.items[i]->info;
        for (int32_t j = 0; j < i && later->card && !later->same_as; j++) {
            const nn_device_info *earlier = &found->devices.items[j]->info;
            if (earlier->card && strcmp(earlier->card, later->card) == 0)
                later->same_as = earlier->id;
        }
    }
}

nn_probe *nn_probe_create(const char *backend)
{
    nn_probe *probe = calloc(1, sizeof *probe);
    if (!probe)
        return NULL;
    probe->memory.error = &probe->error;
    if (!survey_begin(&probe->found, &probe->memory, NULL) ||
        !add_named_files(&probe->found, backend ? backend : secure_getenv("NN_BACKEND")) ||
        !survey_ask_all(&probe->found)) {
        nn_probe_destroy(probe);
        return NULL;
    }
    link_same_cards(&probe->found);
    return probe;
}

void nn_probe_destroy(nn_probe *probe)
{
    if (probe)
        survey_end(&probe->found);
    free(probe);
}

const char *nn_probe_folder(const nn_probe *probe, int32_t position)
{
    bool exists = probe && position >= 0 && position < probe->found.folders.count;
    return exists ? probe->found.folders.items[position] : NULL;
}

const nn_plugin_info *nn_probe_plugin(const nn_probe *probe, int32_t position)
{
    bool exists = probe && position >= 0 && position < probe->found.plugins.count;
    return exists ? &probe->found.plugins.items[position]->info : NULL;
}

const nn_device_info *nn_probe_device(const nn_probe *probe, int32_t position)
{
    bool exists = probe && position >= 0 && position < probe->found.devices.count;
    return exists ? &probe->found.devices.items[position]->info : NULL;
}
