all: $(OUT)/libnccl.so.2

$(OUT)/libnccl.so.2: nccl/nccl.c $(OUT)/libcuda.so.1 $(HEADERS)
	$(LINK) $(LIBRARY) -Wl,-soname,$(@F) $(BESIDE)
