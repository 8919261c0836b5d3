cmake_minimum_required(VERSION 3.21)
project(nngrad VERSION 0.2.0 LANGUAGES C)

option(NN_WERROR "Treat compiler warnings as errors" OFF)
option(NN_FORTRAN "Build the Fortran module, if there is a compiler" ON)
option(NN_PYTHON "Build the Python package, if Python's headers are there" ${PROJECT_IS_TOP_LEVEL})
option(NN_BUILD_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_options($<$<CONFIG:>:-O2>) # inside a project that has no build type
add_compile_options(-Wall -Wextra $<$<BOOL:${NN_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE NN_VERSION="${PROJECT_VERSION}")

include(FeatureSummary)
include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Says in the summary whether an optional part is built, and which Debian packages it needs.
function(nn_optional_part name found packages)
  add_feature_info(${name} ${found} "needs ${packages}")
endfunction()

# All that `cmake --install` copies, without the tests and examples.
add_custom_target(nngrad-installed)

# A shared library whose API is in core/include.
function(nn_add_library name)
  add_library(${name} SHARED ${ARGN})
  add_library(nngrad::${name} ALIAS ${name})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set(exports ${PROJECT_SOURCE_DIR}/core/exports.map)
  target_link_options(${name} PRIVATE -Wl,--version-script=${exports})
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  add_dependencies(nngrad-installed ${name})
  install(TARGETS ${name} EXPORT nngrad LIBRARY COMPONENT ${name} NAMELINK_COMPONENT dev)
endfunction()

add_custom_target(nngrad-plugins)
add_custom_target(nngrad-tools)
add_dependencies(nngrad-installed nngrad-plugins)

# A plugin sees the public headers, and never links the core.
function(nn_add_plugin name)
  add_library(nngrad-${name} MODULE ${ARGN})
  target_include_directories(nngrad-${name} PRIVATE ${PROJECT_SOURCE_DIR}/core/include)
  target_link_options(nngrad-${name} PRIVATE -Wl,--exclude-libs,ALL)
  set_target_properties(nngrad-${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/nngrad)
  add_dependencies(nngrad-plugins nngrad-${name})
  string(REPLACE cpu nngrad component ${name}) # the CPU plugin comes with the core
  install(TARGETS nngrad-${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/nngrad COMPONENT ${component})
endfunction()

# An installed program finds the libraries even after its prefix is moved. It writes its own
# manual page.
function(nn_install_tool name)
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(${name} PROPERTIES INSTALL_RPATH $ORIGIN/${libraries})
  add_dependencies(nngrad-installed ${name})
  install(TARGETS ${name} COMPONENT tools)
  if(NOT CMAKE_CROSSCOMPILING)
    set(page ${CMAKE_CURRENT_BINARY_DIR}/${name}.1)
    add_custom_command(TARGET ${name} POST_BUILD COMMAND ${name} --help=man > ${page})
    install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT tools)
  endif()
endfunction()

# A ctest test that runs a command on one backend. Exit status 77 means that it was skipped.
# PoCL compiles each kernel once instead of twice with these settings.
function(nn_test name backend)
  add_test(NAME ${name} COMMAND ${ARGN})
  set(variables NN_BACKEND=${backend} NN_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache
                POCL_WORK_GROUP_SPECIALIZATION=0 POCL_WORK_GROUP_METHOD=loops)
  set_tests_properties(${name} PROPERTIES LABELS ${backend} TIMEOUT 1200 SKIP_RETURN_CODE 77
                                          ENVIRONMENT "${variables}")
  if(name MATCHES "^conformance") # the longest start first
    set_tests_properties(${name} PROPERTIES COST 1000)
  endif()
endfunction()

# The same for each backend that is built, as NAME.BACKEND. PoCL takes half a second for each
# new kernel, so on OpenCL all but a few run only with `ctest -C full`.
function(nn_test_on_backends name)
  if(NOT name MATCHES "^(core_variables|hosting)_backends$")
    set(opencl_limit CONFIGURATIONS full)
  endif()
  foreach(backend cpu opencl vulkan)
    if(TARGET nngrad-${backend})
      nn_test(${name}.${backend} ${backend} ${ARGN} ${${backend}_limit})
    endif()
  endforeach()
endfunction()

# Inside another project, Fortran is used only if that one uses it. A sanitizer's run-time library
# would have to be loaded before a Fortran program's.
if(PROJECT_IS_TOP_LEVEL AND NN_FORTRAN AND NOT CMAKE_C_FLAGS MATCHES "-fsanitize|--coverage")
  include(CheckLanguage)
  if(NOT CMAKE_Fortran_COMPILER) # look again, since it may have been installed by now
    unset(CMAKE_Fortran_COMPILER CACHE)
  endif()
  check_language(Fortran)
  if(CMAKE_Fortran_COMPILER AND NOT CMAKE_CROSSCOMPILING)
    enable_language(Fortran)
  endif()
endif()

set(parts core core/mpi plugins/cpu plugins/gpu plugins/opencl plugins/vulkan tools
          tools/bindings)
if(NN_BUILD_TESTS)
  enable_testing()
  list(APPEND parts tests docs/examples)
endif()
foreach(part IN LISTS parts ITEMS tools/package)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()

if(NOT PROJECT_IS_TOP_LEVEL)
  add_dependencies(nngrad nngrad-plugins)
endif()

feature_summary(WHAT ENABLED_FEATURES DESCRIPTION "Optional parts that are built:" QUIET_ON_EMPTY)
feature_summary(WHAT DISABLED_FEATURES DESCRIPTION "Optional parts that are left out:"
                QUIET_ON_EMPTY)
