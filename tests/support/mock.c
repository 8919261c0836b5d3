// Plugin folders filled with copies of tests/mock/plugin.c.
#include "support/mock.h"

#include "support/support.h"

static int folder_count;

const char *add_mock(const char *name, const char *words)
{
    size_t size = 0;
    const char *library = read_file(BUILD_DIRECTORY "/tests/libmock-plugin.so", &size);
    const char *file = formatted("mocks-%d/libnngrad-%s.so", folder_count, name);
    write_text(formatted("%s.txt", file), words);
    return write_file(file, library, size);
}

const char *new_mock_folder(void)
{
    const char *folder = formatted("mocks-%d", ++folder_count);
    add_mock("opencl", "");
    add_mock("vulkan", "");
    setenv("NN_PLUGIN_PATH", temporary_path(folder), 1);
    return folder;
}

int use_mock_folder(void **state)
{
    *state = (void *)new_mock_folder();
    return 0;
}
