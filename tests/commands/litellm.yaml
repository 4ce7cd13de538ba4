model_list:
  - model_name: coder
    litellm_params:
      model: anthropic/claude-sonnet-4-6
      api_key: os.environ/FIRST_KEY
      rpm: 50
  - model_name: coder
    litellm_params:
      model: claude-sonnet-4-6
      api_key: os.environ/SECOND_KEY
  - model_name: helper
    litellm_params:
      model: azure/team-mini
      api_base: os.environ/AZURE_ENDPOINT
      api_version: 2025-04-01-preview
    model_info:
      base_model: azure/gpt-5-mini
  - model_name: local
    litellm_params:
      model: openai/qwen3-coder
      api_base: http://127.0.0.1:8000/v1/chat/completions
      api_key: written-in-the-file
      input_cost_per_token: 2e-07
      output_cost_per_token: 0.0000008
      temperature: 0.2
      extra_body: { top_k: 20 }
    model_info:
      max_input_tokens: 65536
  - model_name: "anthropic/*"
    litellm_params:
      model: "anthropic/*"
      api_key: os.environ/FIRST_KEY
  - model_name: pictures
    litellm_params:
      model: openai/gpt-image-1

router_settings:
  num_retries: 4
  fallbacks: [{ helper: [local, anthropic/claude-haiku-4-5] }]
  model_group_alias: { default: coder }

litellm_settings:
  request_timeout: 900
  success_callback: [langfuse]

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY
