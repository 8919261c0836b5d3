// Where plugin files are, and how one is loaded.
#ifndef BACKEND_LOADER_H
#define BACKEND_LOADER_H

#include "base/region.h"

#include <nngrad/plugin.h>

typedef LIST(const char *) text_list;

// Adds the folders to search, in order: NN_PLUGIN_PATH, then nngrad/ beside the library. False if
// memory runs out.
bool loader_find_folders(region *texts, text_list *folders);

// Loads the file for good, and checks and copies its table. False, with the reason in `why`.
bool loader_load(const char *path, nn_plugin *table, error_state *why);

#endif
