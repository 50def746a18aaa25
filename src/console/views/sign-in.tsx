import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { Field, submitted } from "../parts/forms.tsx";
import { Brand } from "../parts/icons.tsx";
import { Problem } from "../parts/layout.tsx";

export function SignIn({
  wasRefused,
  onToken,
}: {
  wasRefused: boolean;
  onToken(token: string): void;
}): JSX.Element {
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => form.current?.querySelector("input")?.focus(), []);
  return (
    <main class="sign-in">
      <form ref={form} class="card" onSubmit={submitted(({ token = "" }) => onToken(token.trim()))}>
        <Brand />
        <h1>This broker needs a token</h1>
        <p class="muted">
          Give the one from <code>--token</code>, or one in its <code>--token-file</code>. It is kept until
          this tab closes.
        </p>
        <Field
          label="Token"
          name="token"
          type="password"
          required
          pattern="\s*[A-Za-z0-9._~+\/=\-]+\s*"
          title="Letters, digits and . _ ~ + / = -"
        />
        <Problem error={wasRefused && "The broker does not know that token."} />
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
