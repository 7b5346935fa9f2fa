"""What `ascir.import_fx` needs to know about torch: files, operators, sizes and signatures."""
