// Plugin folders filled with copies of tests/mock/plugin.c.
#ifndef SUPPORT_MOCK_H
#define SUPPORT_MOCK_H

// Points NN_PLUGIN_PATH at a new folder, in which mocks without devices hide the real GPU plugins.
// Returns the folder's name for temporary_path.
const char *new_mock_folder(void);

// A test whose *state is the name of such a folder.
#define MOCK_TEST(test) cmocka_unit_test_setup(test, use_mock_folder)
int use_mock_folder(void **state);

// Puts libnngrad-NAME.so there, behaving as `words` say, and returns its path.
const char *add_mock(const char *name, const char *words);

#endif
