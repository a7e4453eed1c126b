//! Shell completions.

use crate::*;

#[test]
fn every_shell_gets_a_script_with_the_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let output = Command::new(BINARY).args(["completions", shell]).output().unwrap();
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && script.contains("memory-limit"), "{shell}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_a_flags_value() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(fusegraph train --precision b) COMP_CWORD=3
        _fusegraph fusegraph b --precision; echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash").args(["-c", script, BINARY]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "bf16\n");
}
