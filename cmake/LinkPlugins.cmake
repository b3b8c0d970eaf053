# CPack runs this on the staged files. It links each plugin into the folder that Open MPI searches.

if(NOT IS_ABSOLUTE "${CPACK_TRUNKLINE_OPEN_MPI_FOLDER}")
    message(FATAL_ERROR "ompi_info did not say where Open MPI keeps its plugins")
endif()
set(ours ${CPACK_TEMPORARY_DIRECTORY}${CPACK_TRUNKLINE_PRIVATE_FOLDER}/openmpi)
set(theirs ${CPACK_TEMPORARY_DIRECTORY}${CPACK_TRUNKLINE_OPEN_MPI_FOLDER})
file(MAKE_DIRECTORY ${theirs})
file(GLOB plugins RELATIVE ${ours} ${ours}/mca_*.so)
foreach(plugin IN LISTS plugins)
    file(CREATE_LINK ${CPACK_TRUNKLINE_PRIVATE_FOLDER}/openmpi/${plugin} ${theirs}/${plugin} SYMBOLIC)
endforeach()
