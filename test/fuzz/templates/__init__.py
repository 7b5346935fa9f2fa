"""For each rule, the programs that it should match, in the spellings that models use."""
