# What differs when pip builds: see pyproject.toml. The prefix is then the package's own folder.
option(NN_WHOLE_WHEEL "Fail unless the wheel gets every optional part" OFF)

# pip hides CMake's summary, so a part without which the package is of no use must not be left out.
set(needed "cpu-plugin|libnngrad-io.*|the programs|the Python package")
if(NN_WHOLE_WHEEL)
  set(needed ".*")
endif()
get_property(left_out GLOBAL PROPERTY DISABLED_FEATURES)
list(REMOVE_ITEM left_out MPI)
list(FILTER left_out INCLUDE REGEX "^(${needed})$")
foreach(part IN LISTS left_out)
  get_property(needs GLOBAL PROPERTY _CMAKE_${part}_DESCRIPTION)
  message(SEND_ERROR "The package cannot do without ${part}, which ${needs}. See docs/install.md.")
endforeach()

# A wheel holds no links, so each library has only the name that it is loaded by.
set_target_properties(${bound_libraries} PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
