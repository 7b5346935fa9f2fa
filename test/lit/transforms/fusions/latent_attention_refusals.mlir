// Each case changes the programs in `latent_attention.mlir` in one thing.

// DEFINE: %{programs} = %S/latent_attention.mlir
// DEFINE: %{run} = ascir-opt --fuse-latent-attention --remarks -o %t 2>&1

// With as many queries as keys, the dearer scores cost more than the projection.
// RUN: sed 's/8, 1, /8, 4096, /g' %{programs} | %{run} | filecheck %s --check-prefix=PROMPT
// PROMPT: missed latent_attention: it stays expanded: an estimated {{\d+}} us absorbed, and {{\d+}} us expanded

// RUN: sed 's/%%latent, %%w)/%%latent, %%w, %%bias)/' %{programs} | %{run} | filecheck %s --check-prefix=BIAS
// BIAS: missed latent_attention: a projection has a bias

// RUN: sed 's/sinks=%%sinks/bias=%%bias/' %{programs} | %{run} | filecheck %s --check-prefix=SCORES
// SCORES: missed latent_attention: 'bias' is not at its default

// RUN: sed 's/=%%added/=%%by_head/' %{programs} | %{run} | filecheck %s --check-prefix=HEADS
// HEADS: missed latent_attention: the mask differs between heads

// RUN: sed 's/=%%added/=%%added, is_causal=true/' %{programs} | %{run} | filecheck %s --check-prefix=CAUSAL
// CAUSAL: missed latent_attention: it has a mask and is causal too

// RUN: sed 's/-inf/-3.0e38/; s/f16/bf16/g' %{programs} | %{run} | filecheck %s --check-prefix=FINITE
// FINITE: missed latent_attention: under a finite mask, a query with no key takes them all

// RUN: sed 's/return %%used : !r/return %%used, %%v : !r, !half/; s/-> !r/-> (!r, !half)/' %{programs} | %{run} | filecheck %s --check-prefix=USED
// USED: missed latent_attention: aten.linear has another user

// Keys and values of an input that is no cache, and with no shared part, are ordinary attention.
// RUN: sed 's/add_.Tensor/add.Tensor/' %{programs} | ascir-opt --fuse-latent-attention | filecheck %s
// CHECK-LABEL: func.func @two_weights(
// CHECK:         npu.attention(
