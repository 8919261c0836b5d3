# What an installation holds besides the binaries, and how cpack divides it into .deb packages.
include(CMakePackageConfigHelpers)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/core/include/nngrad TYPE INCLUDE COMPONENT dev)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/nngrad
        COMPONENT nngrad)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/nngrad)
install(EXPORT nngrad NAMESPACE nngrad:: FILE nngrad-config.cmake DESTINATION ${cmake_folder}
        COMPONENT dev)
write_basic_package_version_file(nngrad-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/nngrad-config-version.cmake DESTINATION ${cmake_folder}
        COMPONENT dev)

# The paths in a pkg-config file start from the file itself, so that the prefix can move. A
# further argument is a subfolder of the headers'.
function(install_pkg_config name description requires)
  file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR}${ARGN})
  configure_file(library.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT dev)
endfunction()

# Makes a component the package `name`, which needs the components that follow.
macro(describe_package component name description)
  string(TOUPPER ${component} key)
  list(APPEND CPACK_COMPONENTS_ALL ${component})
  set(CPACK_DEBIAN_${key}_PACKAGE_NAME ${name})
  set(CPACK_COMPONENT_${key}_DESCRIPTION ${description})
  set(CPACK_COMPONENT_${key}_DEPENDS ${ARGN})
endmacro()

set(summary "Train neural networks from C, on any CPU or GPU")
set(libraries nngrad)
install_pkg_config(nngrad ${summary} "")
describe_package(nngrad libnngrad${PROJECT_VERSION_MAJOR} "The core library and the CPU plugin.")
if(TARGET nngrad-io)
  set(file_formats nngrad-io)
  list(APPEND libraries nngrad-io)
  install_pkg_config(nngrad-io "nngrad's file formats" nngrad)
  describe_package(nngrad-io libnngrad-io${PROJECT_VERSION_MAJOR} "The file formats." nngrad)
endif()
describe_package(tools nngrad-tools "The command-line tools." ${libraries})
if(TARGET nngrad-mpi)
  list(APPEND libraries nngrad-mpi) # find_package wants every library to be there
  install_pkg_config(nngrad-mpi "Training on several machines with nngrad" nngrad)
  describe_package(nngrad-mpi libnngrad-mpi${PROJECT_VERSION_MAJOR} "Training with MPI." nngrad)
endif()
if(TARGET nngrad-fortran)
  install_pkg_config(nngrad-fortran "nngrad's Fortran module" "${file_formats} nngrad" /nngrad/fortran)
  describe_package(fortran libnngrad-fortran "The Fortran module." ${libraries})
  list(APPEND libraries fortran)
endif()
describe_package(dev libnngrad-dev "The headers and the static core." ${libraries})
foreach(plugin opencl vulkan)
  if(TARGET nngrad-${plugin})
    describe_package(${plugin} nngrad-${plugin} "The ${plugin} plugin." nngrad)
  endif()
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The nngrad authors" CACHE STRING "The packages' maintainer")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${summary})
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEB_COMPONENT_INSTALL ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  include(CPack)
endif()
