"""The tools with which the common agents read files. Compression keeps their results exact."""

DEFAULT_READ_TOOLS: tuple[str, ...] = (
    "Read",  # Claude Code
    "NotebookRead",
    "read",  # opencode, pi
    "read_file",  # Codex, Gemini CLI, Cline, Roo Code, Cursor, the MCP filesystem server
    "read_files",
    "read_many_files",
    "read_multiple_files",
    "read_text_file",
    "readFile",
    "ReadFile",
    "file_read",  # Strands
    "fs_read",  # Amazon Q
    "get_file_contents",  # GitHub's MCP server
    "view",  # Crush, Copilot CLI
    "view_file",  # Windsurf
    "open",  # SWE-agent
    "goto",
    "scroll_up",
    "scroll_down",
    "str_replace_editor",  # SWE-agent, OpenHands
    "file_editor",
    "str_replace_based_edit_tool",  # Anthropic's text editor
    "text_editor",  # Goose
)
